//! Graphs that are saved and loaded.

use wavesmith::{
    ArgValues, AttentionSpec,
    DataType::{Bf16, F16, F32, Fp4},
    GemmSpec, Kernel,
    Processor::Gfx950,
    RmsNormSpec, SoftmaxSpec, Spec,
    codegen::{Mapping, Options},
    graph::{Graph, LoadError},
    kernels::{Scales, Split},
};

use crate::host::{Array, assert_gives};

/// The manual's example, which is of version 1 and must keep loading.
fn example() -> &'static str {
    let page = include_str!("../../../../docs/stored-graphs.md");
    page.split_once("```json\n").and_then(|(_, rest)| rest.split_once("```")).unwrap().0
}

#[test]
fn a_graph_written_by_hand_runs_and_is_saved_as_it_was() {
    let graph = Graph::from_json(example()).unwrap();
    let x = [Array("x", F32, vec![1.0, -2.5, 3.0])];
    assert_gives(&graph, &ArgValues::new().with("length", 3), &x, &[2.0, -5.0, 6.0]);
    assert_eq!(graph.to_json(), example());
}

#[test]
fn a_loaded_graph_gives_the_same_kernel() {
    let gemm = GemmSpec::new(Gfx950, F16).with_split(Split::StreamK(None));
    let specs: [Spec; 5] = [
        gemm.with_epilogue("tanh(acc) + gelu(c) / bias".parse().unwrap()).into(),
        GemmSpec::new(Gfx950, Fp4)
            .with_scales(Scales::MxSwizzled)
            .with_tile([128, 128, 256])
            .into(),
        AttentionSpec::new(Gfx950, Bf16, 64).with_causal(true).with_waves(4).into(),
        SoftmaxSpec::new(Gfx950, F16, 100).into(),
        RmsNormSpec::new(Gfx950, F32, 100).into(),
    ];
    for spec in specs {
        let graph = spec.graph().unwrap();
        let [built, loaded] = [&graph, &Graph::from_json(&graph.to_json()).unwrap()].map(|graph| {
            Kernel::from_graph_with(graph, Gfx950, &Mapping::new(4), &Options::default()).unwrap()
        });
        assert!(built.code_object() == loaded.code_object(), "{spec:?}");
        assert_eq!(built.description().launch, loaded.description().launch);
    }
}

#[test]
fn damage_is_named() {
    let error =
        |from: &str, to: &str| Graph::from_json(&example().replacen(from, to, 1)).unwrap_err();
    assert_eq!(error("\"version\": 1", "\"version\": 2, \"new\": 0"), LoadError::Version(2));
    assert!(matches!(error("]}\n", ""), LoadError::Format(_)));
    for (from, to, message) in [
        ("[9,9]", "[9,77]", "step 8: nothing has the number 77"),
        ("[9,9]", "[9,1]", "step 8: 1 is a pointer"),
        ("[9,9]", "[9,0]", "step 8: cannot combine f32 with i32"),
        ("\"add\"", "\"plus\"", "step 8: there is no operation `plus` of 2 values"),
        ("[1,1024]", "[0,1024]", "step 7: a tile of 0x1024 is not possible"),
        ("\"1024\"", "\"10.5\"", "step 2: 10.5 is no whole number"),
        ("{\"size\":\"length\"}", "{\"end\":[]}", "step 0: no `loop` or `when` is open"),
        ("double", "a b", "\"a b\" cannot name a kernel"),
    ] {
        let got = error(from, to).to_string();
        assert!(got.starts_with(message), "{got}");
    }
}

/// Each round changes one number or drops one step. What still loads is a graph like any other.
#[test]
fn no_damage_causes_a_panic() {
    let spec = GemmSpec::new(Gfx950, Fp4).with_scales(Scales::MxSwizzled).with_tile([64, 64, 256]);
    let text = Spec::from(spec.with_split(Split::SplitK(2))).graph().unwrap().to_json();
    let digits: Vec<_> =
        text.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at).collect();
    let (mut rng, mut loaded) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..400 {
        let (mut damaged, at) = (text.clone(), digits[rng.usize(..digits.len())]);
        match round % 8 {
            0 => damaged.replace_range(
                text[..at].rfind('\n').unwrap_or(0)..at + text[at..].find('\n').unwrap(),
                "",
            ),
            1 => damaged.insert_str(at, "4294967"),
            _ => damaged.replace_range(at..=at, &rng.u8(..10).to_string()),
        }
        if let Ok(graph) = Graph::from_json(&damaged) {
            loaded += 1;
            let fault =
                Kernel::from_graph(&graph, Gfx950).err().filter(|error| error.is_kernel_fault());
            assert!(fault.is_none(), "round {round}: {fault:?}");
        }
    }
    assert!((40..360).contains(&loaded), "{loaded}");
}
