//! Streams Perfetto packets to a file. A string is written once, and named by a number after that.

use std::rc::Rc;

use cuhost_sdk::{OutputFile, Recurring};
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::form::{Blanks, Form};
use crate::named::{Argument, KeptTexts, Likeness, Named};
use crate::proto::{
    DebugAnnotation, INCREMENTAL_STATE_CLEARED, Interned, InternedData, NEEDS_INCREMENTAL_STATE,
    SLICE_END, Trace, TracePacket, TrackDescriptor, TrackEvent,
};

/// Past this, the strings that have been written are forgotten, and written again where they are needed.
const MAX_STRINGS: usize = 1 << 14;

/// Past this many of either sort, the forms are forgotten.
const MAX_FORMS: usize = 1 << 15;

const BYTES_PER_WRITE: usize = 128 << 10;

/// All packets are of one sequence, which shares the numbers of its strings.
const SEQUENCE: u32 = 1;

pub struct Packets {
    file: OutputFile,
    pub bytes_written: u64,
    unwritten: Vec<u8>,
    event_names: Strings,
    argument_names: Strings,
    argument_values: Strings,
    tracks_described: u64,
    /// They hold the numbers of strings, and so are forgotten with those. Launches have the second to
    /// themselves, since one of them comes between any two kernels and would hide which follows which.
    named_forms: [Recurring<Likeness, KnownEvent, FxBuildHasher>; 2],
    /// The latest event's range and the number of its name, which the next event is likely to share.
    latest_range: Option<(Rc<str>, u64)>,
    /// Those that end a slice, by lane.
    end_forms: FxHashMap<u64, Form>,
}

#[derive(Default)]
struct KnownEvent {
    /// Many events are like no other, so this is made only for the second of a likeness.
    form: Option<Form>,
    texts: Option<KeptTexts>,
}

#[derive(Default)]
struct Strings {
    numbers: FxHashMap<Box<str>, u64>,
}

impl Strings {
    /// Returns the string's number. A string that is new is also added to `definitions`.
    fn intern(&mut self, text: &str, definitions: &mut Vec<Interned>) -> u64 {
        if let Some(&iid) = self.numbers.get(text) {
            return iid;
        }
        let iid = self.numbers.len() as u64 + 1;
        self.numbers.insert(text.into(), iid);
        definitions.push(Interned {
            iid,
            text: text.into(),
        });
        iid
    }
}

impl Packets {
    pub fn new(file: &str) -> Packets {
        let mut packets = Packets {
            file: OutputFile::new(file),
            bytes_written: 0,
            unwritten: Vec::new(),
            event_names: Strings::default(),
            argument_names: Strings::default(),
            argument_values: Strings::default(),
            tracks_described: 0,
            named_forms: Default::default(),
            latest_range: None,
            end_forms: FxHashMap::default(),
        };
        packets.clear_strings();
        packets
    }

    /// Gives the track a uuid, and returns it.
    pub fn push_track(&mut self, mut descriptor: TrackDescriptor) -> u64 {
        self.tracks_described += 1;
        descriptor.uuid = self.tracks_described;
        self.push(TracePacket {
            track_descriptor: Some(Box::new(descriptor)),
            ..TracePacket::default()
        });
        self.tracks_described
    }

    /// Adds an event that needs no name, such as a counter's value.
    pub fn push_event(&mut self, time: u64, event: TrackEvent) {
        self.push(event_packet(time, event));
    }

    /// Ends the slice that is open on a lane.
    #[inline(always)]
    pub fn push_end(&mut self, time: u64, lane: u64) {
        let blanks = Blanks {
            time,
            arrow: None,
            range: None,
        };
        match self.end_forms.get(&lane) {
            Some(form) if form.fits(blanks) => form.fill_in(blanks, &mut self.unwritten),
            _ => self.push_new_end(blanks, lane),
        }
    }

    #[cold]
    fn push_new_end(&mut self, blanks: Blanks, lane: u64) {
        let packet_of =
            |blanks: Blanks| event_packet(blanks.time, TrackEvent::new(SLICE_END, lane));
        let form = Form::new(blanks, packet_of);
        form.fill_in(blanks, &mut self.unwritten);
        if self.end_forms.len() == MAX_FORMS {
            self.end_forms.clear();
        }
        self.end_forms.insert(lane, form);
    }

    #[inline(always)]
    pub fn push_named(&mut self, named: &Named, time: u64, arrow: Option<u64>) {
        if self.event_names.numbers.len() + self.argument_values.numbers.len() > MAX_STRINGS {
            self.clear_strings();
        }
        let range = named.range.map(|name| self.range_number(name));
        let blanks = Blanks { time, arrow, range };
        let forms = &mut self.named_forms[usize::from(named.is_launch)];
        let known = match named.likeness(blanks) {
            Some(likeness) => forms.get_mut(likeness),
            None => None,
        };
        match known.and_then(|known| known.form.as_ref()) {
            Some(form) if form.fits(blanks) => form.fill_in(blanks, &mut self.unwritten),
            _ => self.push_new_named(named, blanks),
        }
        if self.unwritten.len() >= BYTES_PER_WRITE {
            self.flush();
        }
    }

    #[inline(always)]
    fn range_number(&mut self, name: &Rc<str>) -> u64 {
        match &self.latest_range {
            Some((latest, number)) if Rc::ptr_eq(latest, name) => *number,
            _ => self.turn_to_range(name),
        }
    }

    /// A name that is new is defined in a packet of its own, so that the event can still have a form.
    #[inline(never)]
    fn turn_to_range(&mut self, name: &Rc<str>) -> u64 {
        let mut definitions = InternedData::default();
        let values = &mut definitions.debug_annotation_string_values;
        let number = self.argument_values.intern(name, values);
        if !values.is_empty() {
            self.push(TracePacket {
                sequence_flags: NEEDS_INCREMENTAL_STATE,
                interned_data: Some(Box::new(definitions)),
                ..TracePacket::default()
            });
        }
        self.latest_range = Some((Rc::clone(name), number));
        number
    }

    #[inline(never)]
    fn push_new_named(&mut self, named: &Named, blanks: Blanks) {
        let mut definitions = InternedData::default();
        let mut event = TrackEvent::new(named.event_type, named.lane);
        let range_argument = blanks
            .range
            .map(|_| self.empty_annotation("range", &mut definitions));
        for argument in named.arguments() {
            let annotation = self.annotation(&argument, &mut definitions);
            event.debug_annotations.push(annotation);
        }
        event.name_iid = self
            .event_names
            .intern(named.name, &mut definitions.event_names);
        let packet_of = |blanks: Blanks| {
            let mut event = event.clone();
            if let Some(mut annotation) = range_argument.clone() {
                annotation.string_value_iid = blanks.range;
                event.debug_annotations.insert(0, annotation);
            }
            if named.is_launch {
                event.flow_ids = blanks.arrow;
            } else {
                event.terminating_flow_ids = blanks.arrow;
            }
            TracePacket {
                sequence_flags: NEEDS_INCREMENTAL_STATE,
                ..event_packet(blanks.time, event)
            }
        };

        let mut packet = packet_of(blanks);
        if definitions.encoded_len() > 0 {
            packet.interned_data = Some(Box::new(definitions));
        }
        self.push(packet);

        let Some(likeness) = named.likeness(blanks).filter(|_| named.may_come_again()) else {
            return;
        };
        let forms = &mut self.named_forms[usize::from(named.is_launch)];
        if forms.len() == MAX_FORMS {
            forms.clear();
        }
        let known = forms.entry(likeness);
        if known.texts.is_some() {
            known.form = Some(Form::new(blanks, packet_of));
        } else {
            known.texts = Some(named.kept_texts());
        }
    }

    pub fn flush(&mut self) {
        if self.unwritten.is_empty() {
            return;
        }
        self.bytes_written += self.unwritten.len() as u64;
        self.file.append(&self.unwritten);
        self.unwritten.clear();
    }

    fn annotation(
        &mut self,
        argument: &Argument,
        definitions: &mut InternedData,
    ) -> DebugAnnotation {
        let (Argument::Text(name, _) | Argument::Number(name, _)) = argument;
        let mut annotation = self.empty_annotation(name, definitions);
        match argument {
            Argument::Text(_, text) => {
                let values = &mut definitions.debug_annotation_string_values;
                annotation.string_value_iid = Some(self.argument_values.intern(text, values));
            }
            Argument::Number(_, number) => annotation.uint_value = Some(*number),
        }
        annotation
    }

    fn empty_annotation(&mut self, name: &str, definitions: &mut InternedData) -> DebugAnnotation {
        let names = &mut definitions.debug_annotation_names;
        DebugAnnotation {
            name_iid: self.argument_names.intern(name, names),
            ..DebugAnnotation::default()
        }
    }

    fn clear_strings(&mut self) {
        self.named_forms = Default::default();
        self.latest_range = None;
        self.event_names.numbers.clear();
        self.argument_names.numbers.clear();
        self.argument_values.numbers.clear();
        self.push(TracePacket {
            sequence_flags: INCREMENTAL_STATE_CLEARED,
            ..TracePacket::default()
        });
    }

    fn push(&mut self, mut packet: TracePacket) {
        packet.trusted_packet_sequence_id = SEQUENCE;
        let packet = vec![packet];
        let encoded = Trace { packet }.encode(&mut self.unwritten);
        encoded.expect("a vector grows");
        if self.unwritten.len() >= BYTES_PER_WRITE {
            self.flush();
        }
    }
}

fn event_packet(time: u64, event: TrackEvent) -> TracePacket {
    TracePacket {
        timestamp: Some(time),
        trusted_packet_sequence_id: SEQUENCE,
        track_event: Some(event),
        ..TracePacket::default()
    }
}
