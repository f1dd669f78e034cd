//! Every opcode of every processor either runs or is refused by name.

use std::collections::BTreeSet;

use gpu_arch::{OpcodeClass, OperandInfo, OperandKinds, Processor};
use isa::{Instruction, Operand, Register};
use wavesim::{Kernel, Launch, Memory, SimError};

use crate::source;

/// Parts of the mnemonics that the crate's documentation lists as not implemented.
const LACKING: &str = "
    swmmac_f32_16x16x64 swmmac_f16_16x16x64 swmmac_bf16 swmmac_f16_16x16x32
    swmmac_f32_16x16x32_f16 swmmac_f32_16x16x32_bf16
    v_wmma_f32_16x16x16 v_wmma_f16_16x16x16 v_wmma_bf16_16x16x16 v_wmma_i32_16x16x16 _ld_scale
    format image_ tensor_save tensor_stop cluster_ _block _monitor _tr_b store_lds ordered_
    s_scratch
    _gs_reg subvector ds_gws ds_append ds_consume ds_wrap _src2_ ds_cmpst_f ds_cmpst_rtn_f condxchg
    barrier_init barrier_join barrier_leave barrier_arrive barrier_state wakeup_barrier
    _tr6
    v_cube v_interp ds_bvh ds_param ds_direct qsad screen_partition
    alloc_vgpr halt setkill clrexcp illegal relsd_2 swaprel";

fn operand(info: &OperandInfo) -> Operand {
    let dwords = u32::from(info.dwords).max(1);
    if info.kinds.contains(OperandKinds::VGPR) {
        Register::vgpr(0, dwords).into()
    } else if info.kinds.contains(OperandKinds::AGPR) {
        Register::agpr(0, dwords).into()
    } else if info
        .kinds
        .intersects(OperandKinds::INLINE | OperandKinds::IMMEDIATE | OperandKinds::LITERAL)
    {
        (-1).into()
    } else {
        Register::sgpr(8, dwords).into()
    }
}

#[test]
fn only_the_documented_instructions_are_lacking() {
    let mut lacking = BTreeSet::new();
    for &processor in Processor::REPRESENTATIVES {
        let frame = isa::parse(&source(processor.name(), "")).unwrap().programs.remove(0);
        let end = frame.instructions.iter().rposition(|record| record.opcode().is_some()).unwrap();
        for opcode in processor
            .opcodes()
            .filter(|opcode| !matches!(opcode.class(), OpcodeClass::Branch | OpcodeClass::Export))
        {
            let mut program = frame.clone();
            let operands: Vec<_> = opcode.operands().iter().map(operand).collect();
            program.instructions.insert(end, Instruction::new(opcode, &operands));
            let kernel = Kernel::new(&program).unwrap();
            let launch = Launch::new(&kernel, [1; 3], &[])
                .workgroup([3, 1, 1])
                .order(wavesim::Order::OneAtATime(0));
            if let Err(error) = launch.run(&mut Memory::new()) {
                assert!(
                    matches!(error, SimError::Unsupported { .. })
                        && error.to_string().contains(opcode.mnemonic())
                );
                lacking.insert(opcode.mnemonic());
            }
        }
    }
    let unlisted: Vec<_> = lacking
        .iter()
        .filter(|name| !LACKING.split_whitespace().any(|part| name.contains(part)))
        .collect();
    assert!(unlisted.is_empty(), "{unlisted:?}");
}
