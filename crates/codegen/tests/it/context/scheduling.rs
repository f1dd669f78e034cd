//! The quality of the default schedule, and the register budget.

use codegen::{Condition, Context, LdsAccess, Options, Scheduler};
use gpu_arch::{
    OpcodeClass, OperandName, Processor,
    RegisterFile::{Accumulator, Scalar, Vector},
};
use isa::{ArgValues, Instruction, InstructionStatus, Modifier, Program, operands};
use sched_observers::Observer;

use super::{Rig, input, mnemonics};

const MFMA: &str = "v_mfma_f32_16x16x16_f16";

fn context(processor: Processor) -> Context {
    Context::for_target(processor, "k", Options::default())
}

fn nops(program: &Program) -> u32 {
    program.instructions.iter().map(Instruction::nop_count).sum()
}

#[test]
fn other_work_goes_into_the_shadows_of_matrix_instructions() {
    let mut ctx = context(Processor::Gfx942);
    let (address, fragment) = (ctx.workitem_id(), ctx.register(Vector, 2));
    ctx.fill(fragment, 0);
    let accumulators = [0; 6].map(|_| ctx.register(Accumulator, 4));
    ctx.emit(Instruction::nop(8));
    for _ in 0..6 {
        let next = ctx.register(Vector, 1);
        ctx.lds_read(next, 4, &LdsAccess::new(address));
        ctx.in_file(Scalar, 1);
    }
    for accumulator in accumulators {
        ctx.op(MFMA, &operands![accumulator, fragment, fragment, 0]);
    }
    ctx.fence();
    ctx.emit(accumulators.into_iter().fold(Instruction::default(), Instruction::with_extra_src));
    let program = ctx.finish().unwrap();
    let order = mnemonics(&program);
    let gaps: Vec<_> = order[1..].split(|mnemonic| *mnemonic == MFMA).map(<[_]>::len).collect();
    // Each runs for four slots, so three others fit behind it.
    assert_eq!(gaps, [0, 3, 3, 3, 3, 0, 1], "{program}");
}

#[test]
fn independent_work_takes_the_place_of_nops() {
    let build = |scheduler| {
        let mut options = Options::default();
        options.scheduler = scheduler;
        let mut ctx = Context::for_target(Processor::Gfx942, "k", options);
        let x = ctx.in_file(Vector, 2.0);
        // A transcendental's result needs one wait state.
        ctx.op("v_exp_f32", &operands![x, x]);
        ctx.op("v_add_f32", &operands![x, x, x]);
        ctx.in_file(Scalar, 1);
        nops(&ctx.finish().unwrap())
    };
    assert_eq!(
        [Scheduler::Sequential, Scheduler::Priority, Scheduler::Cooperative].map(build),
        [1, 0, 0]
    );
}

/// Loads, doubles and stores `count` values, one after another.
fn serial_copies(options: Options, count: u32) -> Program {
    let mut rig = Rig::new(Processor::Gfx942, options);
    for index in 0..count {
        let value = rig.ctx.register(Vector, 1);
        rig.ctx.buffer_load(value, 4, rig.input_at().offset(4 * index));
        rig.ctx.op("v_lshlrev_b32", &operands![value, 1, value]);
        rig.report(value);
    }
    rig.check(ArgValues::new(), |thread| (0..count).map(|i| input(thread + i) << 1).collect())
}

#[test]
fn loads_run_ahead_as_far_as_the_registers_allow() {
    let in_flight = |max_vgprs| {
        let mut options = Options::default();
        options.max_vgprs = max_vgprs;
        let program = serial_copies(options, 6);
        assert!(program.kernel.as_ref().unwrap().descriptor.vgprs() <= max_vgprs.unwrap_or(64));
        let order = mnemonics(&program);
        let before_first_store = order.split(|m| m.starts_with("buffer_store")).next().unwrap();
        before_first_store.iter().filter(|m| m.starts_with("buffer_load")).count()
    };
    assert_eq!([in_flight(None), in_flight(Some(4))], [6, 1]);
}

#[test]
fn kept_code_stays_in_source_order_and_still_gets_its_waits() {
    let mut rig = Rig::new(Processor::Gfx942, Options::default());
    rig.ctx.keep_order(true);
    for index in 0..3 {
        let value = rig.ctx.register(Vector, 1);
        rig.ctx.buffer_load(value, 4, rig.input_at().offset(4 * index));
        rig.report(value);
    }
    rig.ctx.keep_order(false);
    let program = rig.check(ArgValues::new(), |thread| (0..3).map(|i| input(thread + i)).collect());
    let accesses: Vec<_> =
        mnemonics(&program).into_iter().filter(|m| m.starts_with("buffer")).collect();
    assert_eq!(accesses, ["buffer_load_dword", "buffer_store_dword"].repeat(3));
}

/// In the last copy an addition overwrites SCC, so it cannot go where the move of the others does.
#[test]
fn copies_of_a_body_share_an_order_as_far_as_their_dependences_allow() {
    let mut rig = Rig::new(Processor::Gfx942, Options::default());
    let (sum, round) = (rig.ctx.in_file(Vector, 0), rig.ctx.in_file(Scalar, 0));
    let (top, done) = (rig.ctx.label("top"), rig.ctx.label("done"));
    rig.ctx.place(top);
    for copy in 0..3 {
        let [step, offset] = [0; 2].map(|_| rig.ctx.register(Scalar, 1));
        let [address, value] = [0; 2].map(|_| rig.ctx.register(Vector, 1));
        let at = rig.input_at().voffset(address);
        let ctx = &mut rig.ctx;
        ctx.op("s_cmp_lt_u32", &operands![round, 2]);
        ctx.op("s_cselect_b32", &operands![step, 10, 20]);
        ctx.op("v_add_u32", &operands![sum, step, sum]);
        match copy {
            2 => ctx.op("s_add_u32", &operands![offset, 4, 4]),
            _ => ctx.op("s_mov_b32", &operands![offset, 8]),
        }
        ctx.op("v_add_u32", &operands![address, offset, rig.dword_offset]);
        ctx.buffer_load(value, 4, at);
        ctx.op("v_add_u32", &operands![sum, sum, value]);
        ctx.fence();
        ctx.op("s_add_u32", &operands![round, round, 1]);
        ctx.op("s_cmp_lt_u32", &operands![round, 6]);
        match copy {
            2 => ctx.branch_if(Condition::Scc, top),
            _ => ctx.branch_if(Condition::NotScc, done),
        }
    }
    rig.ctx.place(done);
    rig.report(sum);
    let sums = |thread: u32| vec![input(thread + 2).wrapping_mul(6).wrapping_add(2 * 10 + 4 * 20)];
    let program = rig.check(ArgValues::new(), sums);
    let order = mnemonics(&program);
    let loads_early = order.split(|m| m.starts_with("s_cbranch")).filter_map(|copy| {
        let place = |name| copy.iter().position(|&m| m == name);
        Some(place("buffer_load_dword")? < place("s_cselect_b32")?)
    });
    assert_eq!(loads_early.collect::<Vec<_>>(), [true, true, false], "{program}");
}

#[test]
fn running_ahead_does_not_cost_occupancy() {
    let program = serial_copies(Options::default(), 200);
    assert!(program.kernel.unwrap().descriptor.vgprs() <= 64);
}

#[test]
fn temporaries_leave_no_holes_among_the_values_of_a_loop() {
    let mut ctx = context(Processor::Gfx942);
    let mut kept = Vec::new();
    let mut temporaries = Vec::new();
    for _ in 0..40 {
        temporaries.push(ctx.in_file(Vector, 1));
        kept.push(ctx.in_file(Vector, 2));
    }
    temporaries.iter().zip(&kept).for_each(|(&from, &to)| ctx.copy(to, from));
    for _ in 0..27 {
        kept.push(ctx.register(Vector, 8));
        ctx.fill(kept[kept.len() - 1], 0);
    }
    let top = ctx.label("top");
    ctx.place(top);
    kept.iter().for_each(|v| ctx.op("v_not_b32", &operands![v.part(0, 1), v.part(0, 1)]));
    ctx.branch_if(Condition::Scc, top);
    assert_eq!(ctx.finish().unwrap().kernel.unwrap().descriptor.vgprs(), 40 + 27 * 8);
}

#[test]
fn a_tuple_filled_inside_a_loop_is_free_before_its_first_write() {
    let mut options = Options::default();
    options.max_vgprs = Some(100);
    let mut ctx = Context::for_target(Processor::Gfx1201, "k", options);
    let top = ctx.label("top");
    ctx.place(top);
    for _ in 0..3 {
        let (tuple, skip) = (ctx.register(Vector, 100), ctx.label("skip"));
        ctx.fill(tuple.part(0, 50), 1);
        ctx.branch_if(Condition::Scc, skip);
        ctx.place(skip);
        ctx.copy(tuple.part(50, 50), tuple.part(0, 50));
    }
    ctx.branch_if(Condition::Scc, top);
    assert_eq!(ctx.finish().unwrap().kernel.unwrap().descriptor.vgprs(), 100);
}

#[test]
fn a_value_carried_round_a_loop_without_a_first_value_keeps_its_place() {
    let mut rig = Rig::new(Processor::Gfx942, Options::default());
    let (carried, sum) = (rig.ctx.register(Vector, 1), rig.ctx.in_file(Vector, 0));
    let (round, top, first) =
        (rig.ctx.in_file(Scalar, 0), rig.ctx.label("top"), rig.ctx.label("first"));
    let clobber = |ctx: &mut Context| {
        let junk = [0; 12].map(|_| ctx.in_file(Vector, 0));
        junk.into_iter().for_each(|junk| ctx.op("v_or_b32", &operands![sum, sum, junk]));
        ctx.fence();
    };
    rig.ctx.place(top);
    clobber(&mut rig.ctx);
    rig.ctx.branch_if(Condition::Zero(round.into()), first);
    rig.ctx.op("v_add_u32", &operands![sum, sum, carried]);
    rig.ctx.place(first);
    rig.ctx.op("v_add_u32", &operands![carried, round, rig.thread]);
    clobber(&mut rig.ctx);
    rig.ctx.op("s_add_u32", &operands![round, round, 1]);
    rig.ctx.op("s_cmp_lt_u32", &operands![round, 4]);
    rig.ctx.branch_if(Condition::Scc, top);
    rig.report(sum);
    rig.check(ArgValues::new(), |thread| vec![3 * thread + 3]);
}

#[test]
fn a_loop_at_the_very_start_keeps_what_hardware_passed_in() {
    let mut ctx = context(Processor::Gfx942);
    let (id, top) = (ctx.workitem_id(), ctx.label("top"));
    ctx.place(top);
    ctx.in_file(Scalar, id);
    ctx.fence();
    ctx.in_file(Vector, 7);
    ctx.branch_if(Condition::Scc, top);
    let text = ctx.finish().unwrap().to_string();
    assert!(text.contains("v_mov_b32 v1, 7"), "{text}");
}

#[test]
fn gfx1250_uses_its_high_banks() {
    let mut rig = Rig::new(Processor::Gfx1250, Options::default());
    let tuples = [0; 7].map(|_| rig.ctx.register(Vector, 100));
    (0..).zip(tuples).for_each(|(index, tuple)| rig.ctx.fill(tuple, index));
    tuples.into_iter().for_each(|tuple| rig.report(tuple.part(99, 1)));
    let program = rig.check(ArgValues::new(), |_| (0..7).collect());
    assert!(program.kernel.unwrap().descriptor.vgprs() > 700);
}

#[test]
fn scale_operands_find_room_in_the_low_bank_of_a_crowded_file() {
    let mut ctx = context(Processor::Gfx1250);
    let tuples = [0; 40].map(|_| ctx.register(Vector, 16));
    tuples.into_iter().for_each(|tuple| ctx.fill(tuple, 0));
    let top = ctx.label("top");
    ctx.place(top);
    let scales = [0; 40].map(|_| ctx.in_file(Vector, 127));
    for (tuple, scale) in tuples.into_iter().zip(scales) {
        let (sums, input) = (tuple.part(0, 8), tuples[0]);
        let operands = operands![sums, input, input, sums, scale, scale];
        ctx.op("v_wmma_scale_f32_16x16x128_f8f6f4", &operands);
    }
    ctx.branch_if(Condition::Scc, top);
    let program = ctx.finish().unwrap();
    let scales =
        program.instructions.iter().filter_map(|i| i.operand(OperandName::ScaleA)?.register());
    assert_eq!(scales.filter(|scale| scale.base() < 256).count(), 40);
}

#[test]
fn paced_loads_stay_near_their_matrix_instruction() {
    let mut ctx = context(Processor::Gfx942);
    let (address, fragment) = (ctx.workitem_id(), ctx.register(Vector, 2));
    let [sums, next] = [Accumulator, Vector].map(|file| ctx.register(file, 4));
    ctx.fill(fragment, 0);
    ctx.fill(sums, 0);
    ctx.fence();
    for position in 0..9 {
        if position == 6 {
            ctx.lds_read(next, 16, &LdsAccess::new(address));
        }
        ctx.op(MFMA, &operands![sums, fragment, fragment, sums]);
    }
    let order = mnemonics(&ctx.finish().unwrap());
    let before = order.iter().take_while(|mnemonic| **mnemonic != "ds_read_b128");
    assert_eq!(before.filter(|mnemonic| **mnemonic == MFMA).count(), 5);
}

#[test]
fn peek_prices_the_next_instruction_and_schedule_pins_it() {
    let mut ctx = context(Processor::Gfx942);
    let (address, value) = (ctx.workitem_id(), ctx.register(Vector, 1));
    ctx.lds_read(value, 4, &LdsAccess::new(address));
    let sum = ctx.register(Vector, 1);
    let add = ctx.instruction("v_add_u32", &operands![sum, value, address]);

    let status = ctx.peek(&add);
    assert_eq!(status.wait.get(isa::Counter::Ds), Some(0));
    assert_eq!(status.allocated_registers, [0, 1, 0]);
    // A 32-bit read takes 52 clocks, which is 13 slots with its own.
    assert_eq!(status.stall_cycles, 12);
    assert_eq!(ctx.peek(&add), status);

    ctx.schedule(add);
    ctx.in_file(Scalar, 1);
    let order = mnemonics(&ctx.finish().unwrap());
    assert_eq!(order, ["ds_read_b32", "v_add_u32", "s_mov_b32", "s_endpgm"]);
}

/// Keeps two stores three slots apart, and makes each non-temporal.
#[derive(Clone, Default)]
struct SpacedStores {
    cooling: u32,
}

impl Observer for SpacedStores {
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        if instruction.class() == Some(OpcodeClass::Buffer) {
            status.nops = status.nops.max(self.cooling);
        }
    }

    fn modify(&self, instruction: &mut Instruction, status: &InstructionStatus) {
        if instruction.class() == Some(OpcodeClass::Buffer) {
            instruction.set_nop_min(status.nops);
            instruction.set_modifier(Modifier::Nt, 1);
        }
    }

    fn observe(&mut self, instruction: &Instruction, _: &InstructionStatus) {
        let stores = instruction.class() == Some(OpcodeClass::Buffer);
        self.cooling = if stores { 3 } else { self.cooling.saturating_sub(1) };
    }
}

#[test]
fn an_added_observer_shapes_the_kernel() {
    let mut rig = Rig::new(Processor::Gfx942, Options::default());
    rig.ctx.add_observer(SpacedStores::default());
    (0..3).for_each(|_| rig.report(rig.thread));
    let program = rig.check(ArgValues::new(), |thread| vec![thread; 3]);
    assert_eq!(nops(&program), 6, "{program}");
    assert_eq!(program.instructions.iter().filter(|i| i.has(Modifier::Nt)).count(), 3);
}
