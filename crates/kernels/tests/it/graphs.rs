//! The graphs as written, before any lowering, against the references.

use codegen::graph::{Arguments, Graph};
use gpu_arch::{DataType, Processor};
use kernels::{
    AttentionProblem, AttentionSpec, Data, RmsNormSpec, RowsProblem, SoftmaxSpec, Spec, Trial,
};

const PROCESSOR: Processor = Processor::Gfx942;

/// Interprets `graph` on a trial of dense tensors.
fn assert_matches(graph: &Graph, Trial { scalars, inputs, output, .. }: Trial) {
    let mut arguments =
        Arguments::new().with_random(&output.name, output.layout.elements() as usize);
    for (name, value) in scalars.iter() {
        arguments = arguments.with(name, value);
    }
    for input in &inputs {
        let values = input.layout.lines().flat_map(|line| input.line(line).iter().copied());
        arguments = arguments.with_buffer(&input.name, values);
    }
    let result = graph.interpret(PROCESSOR, &arguments).unwrap();
    for (offset, got) in result.buffer(&output.name).unwrap().values().into_iter().enumerate() {
        let index =
            output.layout.element_at(offset as u64 * u64::from(output.layout.data_type.bits() / 8));
        let want = output.expected(index.unwrap());
        assert!(output.accepts(want, got), "{index:?} is {got}, not {want:?}, with {scalars:?}");
    }
}

#[test]
fn norms_hold_for_rows_shorter_and_longer_than_their_tile() {
    for (cols, data) in
        [(1, Data::Extreme), (50, Data::Random), (64, Data::Extreme), (201, Data::Extreme)]
    {
        let problem = RowsProblem::new(9, cols);
        let softmax = SoftmaxSpec::new(PROCESSOR, DataType::F32, 64);
        assert_matches(
            &Spec::from(softmax.clone()).graph().unwrap(),
            problem.softmax_trial(&softmax, data, 1).unwrap(),
        );
        let rms = RmsNormSpec::new(PROCESSOR, DataType::F16, 64);
        assert_matches(
            &Spec::from(rms.clone()).graph().unwrap(),
            problem.rmsnorm_trial(&rms, data, 1).unwrap(),
        );
    }
}

#[test]
fn attention_holds_for_any_lengths_groups_and_scale() {
    let grouped = AttentionProblem::new(4, 20).with_kv_heads(2).with_batch(2);
    for (problem, data) in [
        (grouped.with_seq_k(41), Data::Random),
        (AttentionProblem::new(1, 70).with_seq_k(33), Data::Extreme),
        (AttentionProblem::new(1, 40).with_scale(-0.3), Data::Random),
        (AttentionProblem::new(1, 40).with_scale(0.0), Data::Random),
        (AttentionProblem::new(1, 3).with_seq_k(0), Data::Random),
    ] {
        for causal in [false, true] {
            let spec = AttentionSpec::new(PROCESSOR, DataType::F16, 64)
                .with_causal(causal)
                .with_tile([32, 16]);
            assert_matches(
                &Spec::from(spec.clone()).graph().unwrap(),
                problem.trial(&spec, data, 1).unwrap(),
            );
        }
    }
}
