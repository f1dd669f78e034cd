//! Matrix products.

use gpu_arch::{DataType, Generation, Modifier, Processor, RegisterFile};
use isa::{Operand, VirtualRegister};
use petgraph::graph::NodeIndex;
use rustc_hash::FxHashMap;

use super::{
    Lowering,
    packing::{Packed, pack},
    pipeline::Running,
    stage::dword,
    tile::Formula,
};
use crate::{
    Error, Result,
    expr::{Expr, Type, ValueId},
    graph::Term,
    passes::{Event, Factor, FactorId, Home, Product},
};

/// The registers that staged fragments have been read into.
#[derive(Default)]
pub(super) struct Fragments {
    /// By factor, fragment and tile.
    read: FxHashMap<(FactorId, u32, u32), VirtualRegister>,
    /// By factor, row or column of fragments, and set.
    homes: FxHashMap<(FactorId, u32, u32), VirtualRegister>,
}

impl<'p> Lowering<'p> {
    pub(super) fn multiply(
        &mut self,
        node: NodeIndex,
        accumulator: Term,
        result: ValueId,
        mut pipeline: Option<&mut Running<'p>>,
    ) -> Result<()> {
        let plan = self.plan;
        let product = &plan.products[&node];
        let mut formulas = Vec::new();
        let mut computed = FxHashMap::default();
        for (index, factor) in product.factors.iter().enumerate() {
            let earlier = self.operands.iter().find(|(known, _)| known.is_like(factor));
            let is_new = earlier.is_none() && plan.staged(factor).is_none();
            let fragments = earlier.into_iter().flat_map(|(_, fragments)| fragments).zip(0..);
            computed.extend(fragments.map(|(&registers, fragment)| ((index, fragment), registers)));
            formulas.push(is_new.then(|| self.formula(factor.term, &factor.layout)).transpose()?);
        }
        let (layout, initial) =
            (&product.accumulator, self.formula(accumulator, &product.accumulator)?);
        let (mut own, mut reads) = (Fragments::default(), Vec::new());
        if pipeline.is_none() {
            self.stage_operands(node)?;
            reads = plan.reads_alone(node);
        }
        let mut reads = reads.into_iter().peekable();

        let prepared = self.prepared_sums.take();
        let is_prepared = prepared.is_some();
        let sums = prepared.unwrap_or_else(|| self.destination(node, accumulator, layout));
        let is_in_place = is_prepared
            || plan.uses.plain(accumulator).is_some()
                && initial.tiles.iter().all(|(_, tile)| tile.storage.as_ref() == Some(&sums));
        let opcode = self.code.ctx.processor().opcode(product.instruction.mnemonic);
        let opcode = opcode.ok_or_else(|| {
            Error::internal(format!("no opcode `{}`", product.instruction.mnemonic))
        })?;
        let slots = product.slots();
        let mut next = if pipeline.is_some() { self.preparation(node)? } else { None };
        for (&slot, position) in slots.iter().zip(0..) {
            while let Some(entry) = reads.next_if(|entry| entry.slot <= position) {
                if let Event::Read { factor, fragment, home } = entry.event {
                    self.read_fragment(&mut own, factor, fragment, home, 0);
                }
            }
            let (fragments, tile) = match pipeline.as_deref_mut() {
                Some(running) => self.advance(running),
                None => (&own, 0),
            };
            let mut inputs = smallvec::SmallVec::<[Operand; 4]>::new();
            for ((index, factor), formula) in product.factors.iter().enumerate().zip(&formulas) {
                let fragment = product.fragment_at(factor, slot);
                let whole = match formula {
                    None => match computed.get(&(index, fragment)) {
                        Some(&earlier) => earlier,
                        None => fragments.read[&((node, index), fragment, tile)],
                    },
                    Some(formula) => *computed
                        .entry((index, fragment))
                        .or_insert_with(|| self.computed_fragment(factor, formula, fragment)),
                };
                let dwords = whole.count() / product.depth;
                inputs.push(whole.part(slot.layer * dwords, dwords).into());
            }

            let tuple = slot.repeat[0] + slot.repeat[1] * product.repeats[0];
            let sum = sums[tuple as usize];
            let mut addend = Operand::from(sum);
            if slot.step == 0 && slot.layer == 0 && !is_in_place {
                let elements = self.elements(
                    &initial,
                    layout,
                    tuple * layout.tuple..(tuple + 1) * layout.tuple,
                );
                let is_zero =
                    |&id: &_| matches!(self.code.exprs.get(id), Expr::Int(0) | Expr::Float(0));
                // gfx908 takes no constant for C.
                if elements.iter().all(is_zero) && plan.target.processor() != Processor::Gfx908 {
                    addend = 0.into();
                } else {
                    self.code.write_all(&elements, sum);
                }
            }
            let (first, second) = (product.first, 1 - product.first);
            let mut operands = smallvec::SmallVec::<[Operand; 6]>::from_slice(&[
                sum.into(),
                inputs[first],
                inputs[second],
                addend,
            ]);
            operands.extend(
                inputs.get(2..4).into_iter().flat_map(|scales| [scales[first], scales[second]]),
            );
            let instruction = self.with_formats(isa::Instruction::new(opcode, &operands), product);
            self.code.ctx.emit(instruction);
            if let Some(next) = &mut next {
                self.prepare(next, position + 1, slots.len() as u32);
            }
        }
        next.into_iter().for_each(|next| self.hand_over(next));
        for (index, factor) in product.factors.iter().enumerate() {
            if formulas[index].is_some() && plan.uses.plain(factor.term).is_none() {
                let fragments = (0..).map_while(|fragment| computed.get(&(index, fragment)));
                self.operands.push((factor, fragments.copied().collect()));
            }
        }
        if pipeline.is_none() {
            self.unstage_operands(node);
        }
        let tile = self.held(layout, &sums, Type::Data(product.instruction.accumulator), false);
        self.bind(result, tile);
        Ok(())
    }

    pub(super) fn computed_fragment(
        &mut self,
        factor: &Factor,
        formula: &Formula,
        fragment: u32,
    ) -> VirtualRegister {
        let indices = fragment * factor.fragment..(fragment + 1) * factor.fragment;
        let elements = self.elements(formula, &factor.layout, indices);
        let words = pack(&mut self.code.exprs, &elements, factor.bits);
        self.code.tuple(&words)
    }

    fn with_formats(
        &self,
        mut instruction: isa::Instruction,
        product: &Product,
    ) -> isa::Instruction {
        let is_wmma = self.plan.target.generation() != Generation::Gfx9;
        let keys = if is_wmma {
            [Modifier::MatrixAFmt, Modifier::MatrixBFmt]
        } else {
            [Modifier::Cbsz, Modifier::Blgp]
        };
        for (key, side) in keys.into_iter().zip([product.first, 1 - product.first]) {
            if let Some(format @ 1..) = product.instruction.format_selector(product.types[side]) {
                instruction.set_modifier(key, format as i32);
            }
        }
        if is_wmma && product.types[0] == DataType::I8 {
            // These two bits say that A and B are signed.
            instruction.set_modifier(Modifier::NegLo, 0b11);
        }
        instruction
    }

    /// Reads one fragment of `tile` from LDS.
    pub(super) fn read_fragment(
        &mut self,
        fragments: &mut Fragments,
        id: FactorId,
        fragment: u32,
        home: Home,
        tile: u32,
    ) {
        let product = &self.plan.products[&id.0];
        let factor = &product.factors[id.1];
        let Some((value, staging)) = self.plan.staged(factor) else { return };
        let mut new = || {
            self.code.ctx.named_register(
                "fragment",
                RegisterFile::Vector,
                factor.fragment_registers(),
            )
        };
        let repeats = product.repeats[factor.side];
        let data = match home {
            Home::Fresh => new(),
            Home::Kept(sets) => {
                let set = (tile * product.steps + fragment / repeats) % sets;
                *fragments.homes.entry((id, fragment % repeats, set)).or_insert_with(new)
            }
        };
        fragments.read.insert((id, fragment, tile), data);
        let (pieces, buffers) = (staging.reads_of(id), self.staged[&value].clone());
        let (accesses, dwords) =
            (factor.fragment * factor.bits / 8 / pieces.bytes, pieces.bytes.div_ceil(4));
        // Bytes that lie apart in LDS, like pre-swizzled scales, are read singly and then packed.
        let is_scattered = pieces.bytes < 4 && accesses > 1;
        let mut scattered = Packed::default();
        let position = tile % staging.batch * product.steps * repeats + fragment;
        for access in 0..accesses {
            let at = self.lds_access(
                buffers.reads_of(id),
                position * accesses + access,
                buffers.holding(tile),
                buffers.block,
            );
            let part = if is_scattered {
                self.code.ctx.register(RegisterFile::Vector, 1)
            } else {
                data.part(access * dwords, dwords)
            };
            match staging.transposing_read {
                Some(read) => self.code.ctx.lds_read_transposed(part, read, &at),
                None => self.code.ctx.lds_read(part, pieces.bytes, &at),
            }
            if is_scattered {
                self.append_words(part, pieces.bytes, dword(), &mut scattered);
            }
        }
        if is_scattered {
            let words = pack(&mut self.code.exprs, &scattered.words, scattered.word_bits);
            self.code.write_all(&words, data);
        }
    }
}
