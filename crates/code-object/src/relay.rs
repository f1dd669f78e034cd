//! Relaxes branches that 16 bits of offset cannot span.
//!
//! A long branch hops along islands of `s_branch` relays, which straight-line code jumps over.
//! Unlike a jump through `s_setpc_b64`, this needs no free SGPRs and leaves SCC alone.

use std::collections::BTreeMap;

use isa::{Instruction, Label, Program};

use crate::WriteError;
use crate::assemble::Draft;

/// A branch reaches 128 KiB. The margin leaves room for the islands that it crosses.
const LONG_BRANCH: usize = 96 << 10;
const ISLAND_SPACING: usize = 64 << 10;
const MAX_RELAYS: usize = 3 << 10;

struct Island {
    /// The index of the instruction that it goes before.
    before: usize,
    offset: usize,
    /// By final destination: the relay's own label, and where it leads next.
    relays: BTreeMap<Label, (Label, Label)>,
}

/// `program` with every long branch of `draft` led through relays.
pub(crate) fn with_relays(program: &Program, draft: &Draft) -> Result<Program, WriteError> {
    let mut relaxed = program.clone();
    let mut islands = empty_islands(program, draft);
    let mut labels_made = 0;
    let mut new_label = |labels: &mut isa::Labels| {
        labels_made += 1;
        labels.fresh(&format!(".Lrelay{labels_made}"))
    };
    for branch in &draft.branches {
        let (from, to) = (branch.end, draft.destination(branch));
        if from.abs_diff(to) <= LONG_BRANCH {
            continue;
        }
        let after = |offset: usize| islands.partition_point(|island| island.offset < offset);
        let crossed = after(from.min(to))..after(from.max(to));
        // From the destination back to the branch, so that each relay knows the next.
        let mut crossed: Vec<_> = islands[crossed].iter_mut().collect();
        if from < to {
            crossed.reverse();
        }
        let mut next = branch.label;
        for island in crossed {
            next = island
                .relays
                .entry(branch.label)
                .or_insert_with(|| (new_label(&mut relaxed.labels), next))
                .0;
            if island.relays.len() > MAX_RELAYS {
                return Err(WriteError::TooManyLongBranches);
            }
        }
        if let Some(target) = relaxed.instructions[branch.index].operands_mut().last_mut() {
            *target = next.into();
        }
    }

    let s_branch = program.processor().opcode("s_branch").ok_or(WriteError::TooManyLongBranches)?;
    let jump = |label: Label| Instruction::new(s_branch, &[label.into()]);
    let mut islands = islands.into_iter().filter(|island| !island.relays.is_empty()).peekable();
    for (index, instruction) in std::mem::take(&mut relaxed.instructions).into_iter().enumerate() {
        if let Some(island) = islands.next_if(|island| island.before == index) {
            let beyond = new_label(&mut relaxed.labels);
            relaxed.instructions.push(jump(beyond));
            relaxed
                .instructions
                .extend(island.relays.values().map(|&(own, next)| jump(next).with_label(own)));
            relaxed.instructions.push(Instruction::label(beyond));
        }
        relaxed.instructions.push(instruction);
    }
    Ok(relaxed)
}

/// Places for islands, none of them inside a clause, which a branch must not interrupt.
fn empty_islands(program: &Program, draft: &Draft) -> Vec<Island> {
    let s_clause = program.processor().opcode("s_clause");
    let (mut islands, mut clause_left) = (Vec::<Island>::new(), 0_i64);
    for (before, (instruction, &start)) in
        program.instructions.iter().zip(&draft.starts).enumerate()
    {
        let offset = start as usize;
        if clause_left <= 0
            && offset >= islands.last().map_or(0, |last| last.offset) + ISLAND_SPACING
        {
            islands.push(Island { before, offset, relays: BTreeMap::new() });
        }
        match instruction.opcode() {
            None => {}
            opcode if opcode == s_clause => {
                let length = instruction.operands().first().and_then(|operand| operand.int());
                clause_left = (length.unwrap_or(0) & 63) + 1;
            }
            Some(_) => clause_left -= 1,
        }
    }
    islands
}
