//! A scheduler in a few lines, over the observers alone, with one observer of its own.
//!
//! Two streams each read LDS and then use the result. Always taking the head that stalls less
//! overlaps the two reads.

use std::{cell::Cell, collections::VecDeque, rc::Rc};

use gpu_arch::{Processor, RegisterFile};
use isa::{Instruction, InstructionStatus, Labels, Register, operands};
use regalloc::AllocationOptions;
use sched_observers::{Observer, ObserverOptions, Observers};

const GPU: Processor = Processor::Gfx942;

/// Adds up the time that the other observers predict.
struct Stopwatch(Rc<Cell<u32>>);

impl Observer for Stopwatch {
    fn peek(&self, _: &Instruction, _: &mut InstructionStatus) {}

    fn observe(&mut self, instruction: &Instruction, _: &InstructionStatus) {
        self.0.update(|slots| slots + instruction.total_cycles(GPU));
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let opcode = |mnemonic| GPU.opcode(mnemonic).ok_or("no such instruction");
    let (read, exp, add) = (opcode("ds_read_b32")?, opcode("v_exp_f32")?, opcode("v_add_f32")?);

    let mut observers = Observers::new(GPU.into(), &ObserverOptions::new(GPU));
    let slots = Rc::new(Cell::new(0));
    observers.add(Box::new(Stopwatch(slots.clone())));
    let registers = observers.registers_mut();
    registers.allocator_mut(RegisterFile::Vector).reserve(0..1)?;
    let address = Register::vgpr(0, 1);

    let mut streams = [0; 2].map(|_| {
        let x = registers.declare(RegisterFile::Vector, 1, AllocationOptions::new());
        VecDeque::from([
            Instruction::new(read, &operands![x, address]),
            Instruction::new(exp, &operands![x, x]),
            Instruction::new(add, &operands![x, x, x]),
        ])
    });
    while let Some(mut instruction) = (streams.iter_mut().filter(|stream| !stream.is_empty()))
        .min_by_key(|stream| {
            let status = observers.peek(&stream[0]);
            status.stall_cycles + status.nops
        })
        .and_then(VecDeque::pop_front)
    {
        observers.schedule(&mut instruction)?;
        println!("{}", instruction.display(&Labels::default()));
    }
    println!("predicted: {} issue slots", slots.get());
    Ok(())
}
