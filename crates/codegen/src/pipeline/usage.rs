//! Estimates how long an iteration needs each resource.

use gpu_arch::DataType;
use ldsmodel::{Lds, Op as LdsOp};

use super::{
    Clock, reads,
    tasks::{Role, Tasks},
    waves_per_simd,
};
use crate::{
    expr::{Expr, Op, Type},
    tile::{BlockId, Kernel, Kind, Operand, Pipeline, Usage},
};

/// Cycles of the vector unit for each element of `operand`. Work on single rows or columns is left
/// out, and a chain of conversions counts as one instruction.
pub(crate) fn arithmetic_cycles(kernel: &Kernel, operand: &Operand) -> u32 {
    let (exprs, timings) = (&kernel.exprs, kernel.processor().timings());
    let (mut cycles, mut elementwise) = (0, Vec::new());
    for id in exprs.cone_where(operand.expr, |facts| facts.reads_values) {
        let expr = exprs.get(id);
        let is_whole = matches!(expr, Expr::Value(value) if kernel[value].shape == operand.shape);
        if !is_whole && !expr.operands().iter().any(|part| elementwise.binary_search(part).is_ok())
        {
            continue;
        }
        elementwise.push(id);
        cycles += match expr {
            Expr::Apply(Op::Convert, [source, ..])
                if exprs.matches(source, Op::Convert).is_some() =>
            {
                0
            }
            Expr::Apply(Op::Neg | Op::Abs | Op::Bitcast | Op::AnyTie, _) => 0,
            Expr::Apply(op, _) if op.is_transcendental() => timings.transcendental,
            Expr::Apply(Op::Convert, [source, ..]) => {
                let is_loose = exprs.matches(source, Op::AnyTie).is_some();
                timings.vector * pair_instructions(kernel, exprs.ty(id), is_loose) / 2
            }
            Expr::Apply(..) => timings.vector,
            _ => 0,
        };
    }
    cycles
}

/// The instructions that convert two elements to `ty`, and pack them if it is narrow.
fn pair_instructions(kernel: &Kernel, ty: Type, is_loose: bool) -> u32 {
    let has = |mnemonic| kernel.processor().opcode(mnemonic).is_some();
    match ty {
        Type::Data(DataType::F16) if has("v_cvt_pk_f16_f32") => 1,
        Type::Data(DataType::Bf16) if has("v_cvt_pk_bf16_f32") => 1,
        Type::Data(DataType::F16) => 3,
        Type::Data(DataType::Bf16) if is_loose => 3,
        Type::Data(DataType::Bf16) => 5,
        _ => 2,
    }
}

pub(super) fn estimate(
    kernel: &Kernel,
    pipeline: &Pipeline,
    body: BlockId,
    clock: Clock,
    tasks: &Tasks,
    fragments: &reads::Reads,
) -> Usage {
    let (timings, lds, sharing) =
        (kernel.processor().timings(), Lds::new(kernel.processor()), waves_per_simd(kernel));
    let threads = kernel.waves * kernel.threads().wave_size;
    let blocked = timings
        .vector_into_matrix
        .map_or(clock.period() as u32, |cycles| cycles * clock.slots as u32 * sharing);
    let arithmetic: u32 = tasks
        .graph
        .node_weights()
        .filter(|task| task.role != Role::Branching)
        .map(|task| task.cycles)
        .sum();
    let mut usage = Usage {
        matrix: clock.period() as u32,
        vector: blocked + arithmetic * sharing,
        lds: fragments.cycles() as u32,
        memory: 0,
    };
    for (id, op) in kernel.ops(body) {
        if matches!(&op.kind, Kind::Read(read) if read.fragment.is_none()) {
            usage.lds += kernel.parts(id) * reads::part_cycles(kernel, id);
        } else if op.fills_lds() {
            let (writes, image) = (kernel.writes(id), kernel.written_image(id));
            let (bytes, width) =
                (writes.layout.len() * image.bits / 8, image.access_bytes(&writes));
            usage.lds += match op.as_copy().filter(|copy| copy.is_direct) {
                Some(copy) => threads * bytes / copy.batch / timings.lds_fill_rate,
                None => {
                    kernel.waves * bytes / width
                        * LdsOp::write(width).map_or(0, |op| lds.ideal_cost(op).phase_cycles.into())
                }
            };
            if op.as_copy().is_none() {
                usage.vector +=
                    sharing * writes.layout.len() * arithmetic_cycles(kernel, &op.operands[0]);
            }
        }
    }
    for stream in &pipeline.streams {
        let tile = &kernel[kernel[stream.load].result()];
        usage.memory +=
            (tile.shape[0] * tile.shape[1] * tile.ty.bits() / 8).div_ceil(timings.l1_rate);
    }
    usage
}
