use gpu_arch::Processor::{self, *};
use isa::{
    ArgType, Counter, Dependency, Directive, Instruction, InstructionStatus, KernelDescription,
    Operand, Program, Register, Verbosity, WaitCount, operands, parse,
};

use crate::{instruction, lines};

fn body(processor: Processor, instruction: Instruction, verbosity: Verbosity) -> Vec<String> {
    let mut program = Program::new(processor.into());
    program.instructions.push(instruction);
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    program.to_assembly(verbosity).lines().skip(1).map(squeeze).collect()
}

#[test]
fn attached_parts_come_first_in_each_generations_form() {
    let wait = WaitCount::of(Counter::Load, 99)
        .with(Counter::Store, 5)
        .with(Counter::Km, 0)
        .with(Counter::Ds, 2);
    let moved = |processor: Processor, nops| {
        let operands = operands![Register::vgpr(1, 1), 0.5];
        Instruction::new(processor.opcode("v_mov_b32").unwrap(), &operands)
            .with_wait(wait)
            .with_nops(nops)
    };
    assert_eq!(
        body(Gfx942, moved(Gfx942, 18), Verbosity::None),
        ["s_waitcnt vmcnt(5) lgkmcnt(0)", "s_nop 15", "s_nop 1", "v_mov_b32 v1, 0.5"]
    );
    let gfx12 = [
        "s_wait_loadcnt_dscnt 0x3f02",
        "s_wait_storecnt 5",
        "s_wait_kmcnt 0",
        "v_nop",
        "v_nop",
        "v_mov_b32 v1, 0.5",
    ];
    assert_eq!(body(Gfx1201, moved(Gfx1201, 2), Verbosity::None), gfx12);
    assert_eq!(moved(Gfx1201, 2).executed_count(Gfx1201), 6);
    assert_eq!(moved(Gfx942, 18).executed_count(Gfx942), 20);

    let mut program = Program::new(Gfx1201.into());
    program.instructions.push(moved(Gfx1201, 2));
    assert_eq!(lines(&program.expanded()), gfx12);
}

#[test]
fn high_vgprs_print_their_low_bits() {
    let mut moved = Instruction::new(
        Gfx1250.opcode("v_mov_b32").unwrap(),
        &operands![Register::vgpr(513, 1), f32::INFINITY],
    );
    moved.set_mode(Some(0x80));
    assert_eq!(
        body(Gfx1250, moved, Verbosity::None),
        ["s_set_vgpr_msb 128", "v_mov_b32 v1 /*v513*/, 0x7f800000"]
    );
}

#[test]
fn each_verbosity_adds_to_the_one_before() {
    let mut read = instruction(Gfx942, "ds_read_b32 v0, v1")
        .with_comment("load A")
        .with_extra_src(Operand::lds(0, 64))
        .with_lock(Dependency::M0);
    read.add_warning("slow");
    read.add_control_op(7);
    read.set_peeked_status(InstructionStatus::stall(3));
    let at = |verbosity| body(Gfx942, read.clone(), verbosity).join(" | ");
    assert_eq!(at(Verbosity::None), "ds_read_b32 v0, v1");
    assert_eq!(at(Verbosity::Terse), "// warning: slow | ds_read_b32 v0, v1");
    assert_eq!(at(Verbosity::Info), at(Verbosity::Terse) + " // load A");
    assert_eq!(at(Verbosity::Verbose), at(Verbosity::Info) + "; op 7; reads lds[0+64]; lock M0");
    assert_eq!(at(Verbosity::Debug), at(Verbosity::Verbose) + "; stall 3");
    assert_eq!(at(Verbosity::Trace), at(Verbosity::Verbose) + "; Lds; stall 3");
}

#[test]
fn names_and_comments_stay_text() {
    let texts = [
        "x\ns_trap 2",
        "x\rs_trap 2",
        "a\"; */ s_trap 2 /*",
        "n",
        "0x10",
        "v0",
        "a: b # !str c",
        "\n.end_amdgpu_metadata\n",
        "é\u{2028}",
    ];
    for text in texts {
        let mut program = Program::new(Gfx942.into());
        let mut kernel = KernelDescription::new(text, program.target);
        kernel.add_argument(text, ArgType::I32);
        kernel.launch_mut().grid[0] = text.into();
        program.kernel = Some(kernel);
        let label = program.labels.fresh(&format!("{text}\n"));
        let branch = Instruction::new(Gfx942.opcode("s_branch").unwrap(), &operands![label]);
        program.instructions = vec![
            Instruction::comment(text),
            Instruction::warning(text),
            Instruction::directive(Directive::Verbatim(format!("// {text}"))),
            branch.with_label(label).with_comment(text).with_referenced_argument(text),
        ];
        let module = parse(&program.to_assembly(Verbosity::Trace))
            .unwrap_or_else(|e| panic!("{text:?}: {e}"));
        let [read] = &module.programs[..] else { panic!("{text:?} made several programs") };
        assert_eq!(lines(read), [".L$0:", "s_branch .L$0"], "{text:?}");
        assert_eq!(read.kernel.as_ref().unwrap().arguments[0].name, text);
    }
}

#[test]
fn an_address_space_stays_text() {
    let text = crate::ROCROLLER.replace(".address_space:  global", ".address_space: gl{obal");
    let printed = parse(&text).unwrap().programs[0].to_string();
    assert!(printed.contains(r#".address_space: !str "gl\U0000007bobal""#), "{printed}");
    assert_eq!(parse(&printed).unwrap().programs[0].to_string(), printed);
}
