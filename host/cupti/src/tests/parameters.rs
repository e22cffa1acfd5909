//! Capturing parameters from structs laid out as CUPTI passes them, and decoding the copy.

use proptest::prelude::*;

use crate::api::{self, Function, MAX_CAPTURE, Work};

fn function(symbol: &str) -> &'static Function {
    api::functions()
        .iter()
        .find(|function| function.symbol == symbol)
        .unwrap()
}

/// The inputs and outputs of a call, as `name=Value`. Every argument here takes one word.
fn call(symbol: &str, arguments: &[usize]) -> (Vec<String>, Vec<String>) {
    let (function, mut before, mut after) = (function(symbol), Vec::new(), Vec::new());
    // SAFETY: each test passes the function's own arguments, and pointers to live values.
    unsafe {
        function.capture_inputs(arguments.as_ptr().cast(), &mut before);
        function.capture_outputs(arguments.as_ptr().cast(), &mut after);
    }
    assert!(before.len().max(after.len()) <= MAX_CAPTURE);
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    function.decode_inputs(&before, |name, value| {
        inputs.push(format!("{name}={value:?}"))
    });
    function.decode_outputs(&after, |name, value| {
        outputs.push(format!("{name}={value:?}"))
    });
    (inputs, outputs)
}

fn address<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).expose_provenance()
}

#[test]
fn malloc_gives_its_size_and_the_pointer_that_it_returned() {
    let (inputs, outputs) = call("cudaMalloc_v3020", &[address(&0x7000usize), 64]);
    assert_eq!(inputs, ["size=Unsigned(64)"]);
    assert_eq!(outputs, ["devPtr=Pointer(28672)"]);
    assert_eq!(
        call("cudaMalloc_v3020", &[0, 64]),
        (vec!["devPtr=Pointer(0)".into(), inputs[0].clone()], vec![])
    );
}

#[test]
fn a_launch_config_gives_its_grid_and_stream() {
    let config = [2u32, 3, 4, 32, 1, 1, 0, 0, 77, 0, 0, 0, 0, 0];
    let (inputs, _) = call("cuLaunchKernelEx", &[address(&config), 5, 0xdead_0000, 0]);
    for expected in [
        "config.gridDimY=Unsigned(3)",
        "config.hStream=Pointer(77)",
        "kernelParams=Pointer(3735879680)",
    ] {
        assert!(
            inputs.iter().any(|input| input == expected),
            "{expected} in {inputs:?}"
        );
    }
}

#[test]
fn enumerations_are_named() {
    assert_eq!(
        call("cudaMemcpy_v3020", &[1, 2, 3, 1]).0[3],
        r#"kind=Enumeration(1, Some("cudaMemcpyHostToDevice"))"#
    );
    assert_eq!(api::driver_error_name(100), Some("CUDA_ERROR_NO_DEVICE"));
    assert!(crate::device_attribute_names().contains(&(16, "multiprocessor_count".into())));
}

#[test]
fn arrays_are_never_followed() {
    let (inputs, outputs) = call("cuGraphGetNodes", &[1, 0xdead_0000, address(&0usize)]);
    assert_eq!(inputs[1], "nodes=Pointer(3735879680)");
    assert_eq!(outputs, ["numNodes=Unsigned(0)"]);
}

#[test]
fn strings_stop_at_their_buffer_or_the_limit() {
    assert_eq!(
        call("cuDeviceGetName", &[address(b"H100 PCIe"), 2]).1,
        ["name=Text([72, 49])"]
    );
    let long = [vec![b'a'; 100_000], vec![0]].concat();
    assert_eq!(
        call("cuModuleLoad", &[0, address(&*long)]).0[1]
            .matches("97")
            .count(),
        2048
    );
}

#[test]
fn functions_have_plain_names_and_know_their_work() {
    let copy = function("cuMemcpyHtoDAsync_v2_ptsz");
    assert_eq!(
        (copy.name, copy.work, copy.per_thread_stream),
        ("cuMemcpyHtoDAsync", Some(Work::Copy), true)
    );
    assert_eq!(copy.parameter("hStream").unwrap().offset, 24);
    assert_eq!(function("cuGraphAddMemcpyNode").work, None);
    // SAFETY: the pointer leads to a live value.
    let result = |symbol| unsafe { function(symbol).result(std::ptr::from_ref(&2u64).cast()) };
    assert_eq!(
        (
            result("cudaMalloc_v3020"),
            result("cudaGetErrorString_v3020")
        ),
        (Some(2), None)
    );
}

#[test]
fn no_function_captures_more_than_the_limit() {
    let long = [vec![b'a'; 100_000], vec![0]].concat();
    for function in api::functions() {
        call(function.symbol, &[address(&*long); 64]);
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn damaged_copies_decode_without_a_panic(length in 0u16..200, rest in prop::collection::vec(0u8..4, 0..400)) {
        let bytes = [&length.to_le_bytes()[..], &rest].concat();
        for function in api::functions().iter().step_by(7) {
            function.decode_inputs(&bytes, |name, _| assert!(!name.is_empty()));
            function.decode_outputs(&bytes, |name, _| assert!(!name.is_empty()));
        }
    }
}
