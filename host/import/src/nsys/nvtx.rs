//! NVTX's ranges and marks.

use std::io;

use rustc_hash::FxHashMap;

use super::database::Row;
use super::{GlobalId, MAX_KNOWN_NAMES, Reader};
use crate::kineto::Args;
use crate::trace::{Annotation, Event, Field, MAX_THREAD_NAMES, Name, Range, RangeRole, Value};

const EVENTS: &str = "NVTX_EVENTS";

// The values of `eventType`.
const MARK: u32 = 34;
const THREAD_NAME: u32 = 39;
const PUSHED_RANGE: u32 = 59;
const STARTED_RANGE: u32 = 60;
const DOMAIN_NAME: u32 = 75;

/// By process and the domain's number.
type DomainNames = FxHashMap<(u64, u64), Name>;

impl Reader<'_> {
    pub(super) fn read_nvtx(&mut self) -> io::Result<()> {
        let database = self.database;
        // Rows have no promised order, so the domains are read first.
        let mut domains = DomainNames::default();
        database.scan_where(EVENTS, &format!("eventType = {DOMAIN_NAME}"), |row| {
            if domains.len() < MAX_KNOWN_NAMES {
                domains.insert(domain_key(row), self.text_of(row));
            }
            Ok(())
        })?;

        let mut lacks_nccl_payloads = false;
        database.scan(EVENTS, |row| {
            let role = match row.number("eventType") {
                Some(PUSHED_RANGE) => RangeRole::Pushed,
                Some(STARTED_RANGE) => {
                    let ender = row.bits("endGlobalTid").map_or(GlobalId::of(row), GlobalId);
                    RangeRole::Started {
                        end_thread: ender.thread(),
                    }
                }
                Some(MARK) => {
                    let mark = self.annotation(row, &domains);
                    return self.add(row, Event::Mark(mark));
                }
                Some(THREAD_NAME) => {
                    let name = self.text_of(row);
                    let name = self.trace.names.str(&name).to_owned();
                    self.name_thread(GlobalId::of(row), name);
                    return Ok(());
                }
                _ => return Ok(()),
            };
            let annotation = self.annotation(row, &domains);
            let domain = annotation.domain.as_ref();
            let is_nccl = domain.is_some_and(|domain| self.trace.names.str(domain) == "NCCL");
            lacks_nccl_payloads |=
                is_nccl && annotation.fields.is_empty() && self.is_collective(&annotation.name);
            let range = Range {
                annotation,
                role,
                opening_order: 0,
            };
            self.add(row, Event::Range(range))
        })?;
        if lacks_nccl_payloads {
            let text = "NCCL's sizes and communicators were not collected. \
                        For those, give nsys export --include-json=true.";
            self.trace.facts.notices.push(text.into());
        }
        Ok(())
    }

    /// Every release of NCCL gives these a payload.
    fn is_collective(&self, name: &Name) -> bool {
        let name = self.trace.names.str(name);
        ["Reduce", "Gather", "Broadcast", "Send", "Recv"]
            .iter()
            .any(|part| name.contains(part))
    }

    /// Keeps a thread's first name, if its process has events.
    pub(super) fn name_thread(&mut self, id: GlobalId, name: String) {
        if let Some(&place) = self.processes.get(&id.process()) {
            let names = &mut self.trace.processes[place].thread_names;
            if names.len() < MAX_THREAD_NAMES {
                names.entry(id.thread()).or_insert(name);
            }
        }
    }

    fn annotation(&mut self, row: &Row, domains: &DomainNames) -> Annotation {
        let mut annotation = Annotation::new(GlobalId::of(row).thread(), self.text_of(row));
        annotation.domain = match domain_key(row) {
            (_, 0) => None,
            key => Some(match domains.get(&key) {
                Some(name) => name.clone(),
                None => self.trace.names.add(&format!("domain {}", key.1)),
            }),
        };
        annotation.category = row.number("category").filter(|&category| category != 0);
        annotation.color = row.bits("color").map(|color| color as u32);
        annotation.fields = self.payload(row);
        annotation
    }

    /// A registered string is in the table of strings, and any other in the row.
    fn text_of(&mut self, row: &Row) -> Name {
        match (row.text("text"), self.name(row, "textId")) {
            (None, Some(registered)) => registered,
            (text, _) => self.trace.names.add(&text.unwrap_or_default()),
        }
    }

    fn payload(&mut self, row: &Row) -> Vec<Field<Name>> {
        let registered = || self.strings.get(row.number("jsonTextId")?);
        let json = row.text("jsonText").or_else(registered).unwrap_or_default();
        let names = &mut self.trace.names;
        let mut fields = Vec::new();
        if !json.is_empty() {
            let members: Args = serde_json::from_str(&json).unwrap_or_default();
            fields = members.fields(names, |_| true);
        }

        let unsigned = row.bits("uint64Value").or_else(|| row.bits("uint32Value"));
        let signed = row
            .number("int64Value")
            .or_else(|| row.number("int32Value"));
        let real = row.real("doubleValue").or_else(|| row.real("floatValue"));
        let scalar = unsigned
            .map(Value::Unsigned)
            .or(signed.map(Value::Signed))
            .or(real.map(Value::Real));
        if let Some(value) = scalar {
            let name = names.add("payload");
            fields.push(Field { name, value });
        }
        fields
    }
}

fn domain_key(row: &Row) -> (u64, u64) {
    let domain = row.bits("domainId").unwrap_or(0);
    (GlobalId::of(row).process(), domain)
}
