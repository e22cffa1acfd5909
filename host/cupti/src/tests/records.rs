//! Reading activity records.

use cuhost_events::{ColumnType, KindId};
use proptest::prelude::*;

use crate::{ActivityKind as Kind, Layout, Target, Version};

fn layout(kind: Kind, version: u32) -> Layout {
    Layout::of(kind, Version(version)).unwrap()
}

/// A zeroed record with these members set.
fn record(layout: &Layout, members: &[(&str, u64)]) -> Vec<u8> {
    let mut bytes = vec![0; layout.size];
    for (name, value) in members {
        let field = layout.field(name).unwrap();
        bytes[field.offset..][..field.width].copy_from_slice(&value.to_le_bytes()[..field.width]);
    }
    bytes
}

fn read(layout: &Layout, members: &[(&str, u64)], name: &str) -> Option<u64> {
    layout.field(name).unwrap().read(&record(layout, members))
}

#[test]
fn padding_is_not_read_before_it_became_a_field() {
    let (before, after) = (layout(Kind::MEMSET, 28), layout(Kind::MEMSET, 130000));
    assert_eq!(before.size, after.size);
    assert_eq!(before.field("isDeviceLaunched"), None);
    assert_eq!(after.field("isDeviceLaunched").unwrap().offset, 84);
}

#[test]
fn a_newer_version_has_the_newest_fields_and_a_warning() {
    let future = Version(140000);
    assert_eq!(
        Layout::of(Kind::KERNEL, future).unwrap().fields,
        layout(Kind::KERNEL, Version::NEWEST.0).fields
    );
    assert!(
        future
            .warning()
            .unwrap()
            .contains("CUPTI 14.0 (version 140000) is newer")
    );
    assert_eq!(Version::NEWEST.warning(), None);
}

#[test]
fn a_field_that_the_driver_leaves_zero_is_absent() {
    let priority = |kind, driver| {
        layout(kind, 130501)
            .on_driver(driver)
            .field("priority")
            .is_some()
    };
    assert!(
        !priority(Kind::KERNEL, 13000)
            && priority(Kind::KERNEL, 13010)
            && priority(Kind::STREAM, 13000)
    );
}

#[test]
fn sentinels_follow_the_version() {
    let all_ones = u64::from(u32::MAX);
    assert_eq!(
        read(
            &layout(Kind::MEMORY2, 130100),
            &[("streamId", all_ones)],
            "streamId"
        ),
        None
    );
    assert_eq!(
        read(
            &layout(Kind::MEMORY2, 130200),
            &[("streamId", 0)],
            "streamId"
        ),
        None
    );
    assert_eq!(
        read(
            &layout(Kind::MEMORY2, 130200),
            &[("streamId", 7)],
            "streamId"
        ),
        Some(7)
    );
    assert_eq!(
        read(
            &layout(Kind::SYNCHRONIZATION, 130200),
            &[("streamId", all_ones)],
            "streamId"
        ),
        None
    );
}

#[test]
fn only_the_active_member_of_a_union_is_read() {
    let environment = layout(Kind::ENVIRONMENT, 28);
    let power = [("environmentKind", 3), ("data.power.power", 70_000)];
    assert_eq!(read(&environment, &power, "data.power.power"), Some(70_000));
    assert_eq!(read(&environment, &power, "data.speed.smClock"), None);
}

#[test]
fn signs_bit_fields_and_arrays_are_decoded() {
    assert_eq!(
        read(
            &layout(Kind::STREAM, 18),
            &[("priority", -5i64 as u64)],
            "priority"
        ),
        Some(-5i64 as u64)
    );
    let kernel = layout(Kind::KERNEL, 18);
    assert_eq!(
        read(
            &kernel,
            &[("cacheConfig.both", 0x21)],
            "cacheConfig.config.requested"
        ),
        Some(1)
    );
    assert_eq!(
        read(
            &kernel,
            &[("cacheConfig.both", 0x21)],
            "cacheConfig.config.executed"
        ),
        Some(2)
    );
    let green = layout(Kind::GREEN_CONTEXT, 130200);
    assert_eq!(
        green
            .field("logicalTpcMask")
            .unwrap()
            .text(&record(&green, &[("logicalTpcMask", 15)]))
            .unwrap(),
        "15"
    );
    assert_eq!(
        crate::uuid_text(&std::array::from_fn(|index| index as u8)),
        "00010203-0405-0607-0809-0a0b0c0d0e0f"
    );
}

#[test]
fn the_client_frees_a_devices_name_from_13_0() {
    let frees = |version| layout(Kind::DEVICE, version).pointers()[0].client_frees;
    assert_eq!((frees(28), frees(130000)), (false, true));
}

#[test]
fn overhead_data_is_followed_only_where_its_type_is_known() {
    let (overhead, data) = (layout(Kind::OVERHEAD, 22), [0u32, 9, 1]);
    let pointer = overhead.pointers()[0];
    assert_eq!(pointer.target, Target::Bytes(12));
    let channel = |cause| {
        let record = record(
            &overhead,
            &[
                ("overheadKind", cause),
                ("overheadData", data.as_ptr() as u64),
            ],
        );
        // SAFETY: the record points to `data`, which has the size that the layout gives.
        overhead
            .field("overheadData->channelID")
            .unwrap()
            .read(unsafe { pointer.follow(&record) }?)
    };
    assert_eq!((channel(6 << 16), channel(1 << 16)), (Some(9), None));
}

#[test]
fn the_schema_names_real_fields_and_lets_absent_ones_be_null() {
    for schema in KindId::all()
        .map(KindId::schema)
        .filter(|schema| !schema.cupti.is_empty())
    {
        let kinds: Vec<_> = schema
            .cupti
            .iter()
            .map(|name| Kind::named(name).unwrap())
            .collect();
        for (column, name) in schema
            .columns
            .iter()
            .filter_map(|column| Some((column, column.cupti?)))
        {
            let path = format!("{}.{}", schema.name, column.name);
            let newest = kinds
                .iter()
                .find_map(|&kind| layout(kind, Version::NEWEST.0).field(name))
                .expect(&path);
            let oldest = |&kind: &Kind| layout(kind, kind.first_version().unwrap().0).field(name);
            assert!(
                column.optional || kinds.iter().map(oldest).all(|field| field.is_some()),
                "{path} may be absent"
            );
            let fits =
                newest.width <= 4 || !matches!(column.ty, ColumnType::U32 | ColumnType::Enum(_));
            assert!(
                fits && newest.real == (column.ty == ColumnType::F64),
                "{path} can't hold {name}"
            );
        }
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn any_bytes_read_without_a_panic_and_nothing_is_read_past_them(
        kind in prop::sample::select(Kind::ALL),
        bytes in prop::collection::vec(any::<u8>(), 0..320),
    ) {
        for (_, field) in layout(kind, Version::NEWEST.0).fields {
            let within = field.offset + field.width <= bytes.len();
            prop_assert!(within || (field.read(&bytes).is_none() && field.text(&bytes).is_none()));
        }
    }
}
