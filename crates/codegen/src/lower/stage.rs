//! Copies any tile of a product's operand to LDS, with zeros beyond the tensor.
//!
//! Whole vectors go first. Where an edge of the tensor cuts a vector of each line, a second pass fetches
//! those element by element.

use std::rc::Rc;

use ldsmodel::Op as LdsOp;
use petgraph::graph::NodeIndex;
use regalloc::LdsAllocation;

use super::{
    Lowering,
    global::Window,
    lds::{Addresses, region},
    packing::Packed,
};
use crate::{
    Result,
    expr::{ExprId, Facts, Op, Type, ValueId, Variance},
    graph::whole_byte_elements,
    layout::{Digit, Layout, Pieces},
    passes::{FactorId, Staging},
};

/// The LDS of a staged load: one or more buffers side by side.
#[derive(Clone, Debug)]
pub(super) struct Buffers {
    pub(super) block: LdsAllocation,
    count: u32,
    batch: u32,
    pub(super) writes: Rc<Addresses>,
    reads: Rc<[(FactorId, Addresses)]>,
}

impl Buffers {
    /// The buffer that holds `tile`.
    pub(super) fn holding(&self, tile: u32) -> LdsAllocation {
        let bytes = self.block.bytes / self.count;
        let mut buffer = self.block;
        (buffer.offset, buffer.bytes) =
            (buffer.offset + tile / self.batch % self.count * bytes, bytes);
        buffer
    }

    pub(super) fn reads_of(&self, id: FactorId) -> &Addresses {
        &self.reads.iter().find(|(reader, _)| *reader == id).expect("a staged factor has reads").1
    }
}

/// An edge of a tensor that may fall within the vectors of a staged tile.
struct Cut<'p> {
    staging: &'p Staging,
    window: Window,
    block: LdsAllocation,
    /// How many elements along the tile's lines it is.
    edge: ExprId,
    is_cut: ExprId,
}

pub(super) fn dword() -> Facts {
    Facts::new(Type::I32, Variance::Lane)
}

impl Lowering<'_> {
    /// Gives each of `values` buffers for `tiles` tiles, once no wave uses those any more.
    pub(super) fn claim_buffers(&mut self, values: &[ValueId], tiles: u32) -> Result<()> {
        for &value in values {
            let staging @ Staging { image, writes, reads, batch, .. } = &self.plan.stagings[&value];
            let count = staging.buffers(tiles);
            let block = self.code.ctx.allocate_lds(image.bytes() * count, 16)?;
            let reads = reads
                .iter()
                .map(|(id, pieces)| (*id, self.addresses(image, pieces, None)))
                .collect();
            let writes = Rc::new(self.addresses(image, writes, None));
            self.staged.insert(value, Buffers { block, count, batch: *batch, writes, reads });
        }
        if self.lds_was_used {
            self.synchronise(values);
        }
        Ok(())
    }

    pub(super) fn return_buffers(&mut self, value: ValueId) {
        if let Some(buffers) = self.staged.remove(&value) {
            self.return_lds(buffers.block);
        }
    }

    /// A barrier for all the buffers of `values`.
    pub(super) fn synchronise(&mut self, values: &[ValueId]) {
        let regions: Vec<_> = values.iter().map(|value| region(self.staged[value].block)).collect();
        self.code.ctx.barrier(&regions);
    }

    fn staged_operands(&self, product: NodeIndex) -> Vec<ValueId> {
        let factors = self.plan.products[&product].factors.iter();
        let mut values: Vec<_> =
            factors.filter_map(|factor| Some(self.plan.staged(factor)?.0)).collect();
        values.sort();
        values.dedup();
        values
    }

    /// Stages the operands of `product` that are not in LDS yet.
    pub(super) fn stage_operands(&mut self, product: NodeIndex) -> Result<()> {
        let plan = self.plan;
        let mut values = self.staged_operands(product);
        values.retain(|value| !self.staged.contains_key(value));
        if values.is_empty() {
            return Ok(());
        }
        self.code.ctx.comment("Copy the operands to LDS, with zeros beyond their edges.");
        let mut loaded = Vec::new();
        for value in &values {
            let staging = &plan.stagings[value];
            let access = self.resolve(&staging.access);
            let (window, layout) = (self.window(access), staging.spread.copy());
            let (cursor, bytes, mut packed) =
                (self.cursor(window, &layout), staging.spread.vector_bytes(), Packed::default());
            for first in (0..layout.len()).step_by(staging.spread.vector as usize) {
                self.load_pieces(&cursor, layout.offset(first), bytes, bytes, dword(), &mut packed);
            }
            loaded.push((staging, window, layout, packed));
        }
        self.claim_buffers(&values, 1)?;
        let (always, mut any_ragged) =
            (self.code.exprs.boolean(true), self.code.exprs.boolean(false));
        let mut cuts = Vec::new();
        for (value, (staging, window, layout, packed)) in values.iter().zip(&loaded) {
            let buffers = self.staged[value].clone();
            for run in 0..layout.len() / staging.writes.run {
                self.write_loaded(
                    staging,
                    (layout, packed),
                    run,
                    (&staging.writes, &buffers.writes),
                    [buffers.block; 2],
                    always,
                );
            }
            for edges in [window.before, window.inside] {
                let edge = edges[window.access.contiguous];
                let is_cut = self.cuts_vector(edge, staging.spread.vector);
                any_ragged = self.code.exprs.binary(Op::Or, any_ragged, is_cut);
                cuts.push(Cut { staging, window: *window, block: buffers.block, edge, is_cut });
            }
        }
        self.only_if("whole_vectors", any_ragged, |this| {
            this.synchronise(&values);
            cuts.iter()
                .try_for_each(|cut| this.only_if("patched", cut.is_cut, |this| this.patch(cut)))
        })?;
        self.synchronise(&values);
        Ok(())
    }

    /// Frees the LDS of the operands that `product` is the last to read.
    pub(super) fn unstage_operands(&mut self, product: NodeIndex) {
        for value in self.staged_operands(product) {
            if self.plan.uses.users(value).all(|user| user <= product) {
                self.return_buffers(value);
            }
        }
    }

    /// Writes one run of `writes`, taking its elements from data that was loaded in `layout`.
    pub(super) fn write_loaded(
        &mut self,
        staging: &Staging,
        (layout, packed): (&Layout, &Packed),
        run: u32,
        (writes, addresses): (&Pieces, &Addresses),
        place: [LdsAllocation; 2],
        is_active: ExprId,
    ) {
        let indices = (run * writes.run..(run + 1) * writes.run)
            .map(|index| layout.index_of(writes.layout.offset(index)));
        let words = packed.gather(
            &mut self.code.exprs,
            indices,
            staging.image.bits,
            writes.bytes.min(4) * 8,
        );
        self.write_run(&words, run, writes, addresses, place, is_active);
    }

    /// Rewrites the vector of each line that the tensor's edge cuts, with a thread for each line.
    fn patch(&mut self, &Cut { staging, window, block, edge, .. }: &Cut<'_>) -> Result<()> {
        let (access, image, vector) = (window.access, &staging.image, staging.spread.vector);
        let (along, across, whole) =
            (access.contiguous, access.strided(), whole_byte_elements(access.ty));
        // Turned round, packed elements fill whole bytes only if a thread takes several lines.
        let lines = if image.axis == along { 1 } else { whole };
        let (wave_size, waves) = (self.code.ctx.wave_size(), self.plan.mapping.waves);
        let threads = lines * wave_size * waves;
        let (run, group) = (Digit::new(vector, along, 1), Digit::new(lines, across, 1));
        let layout = |first, second| {
            let repeats = Digit::new(access.shape[across].div_ceil(threads), across, threads);
            Layout::new(
                [first, second, repeats],
                [Digit::new(wave_size, across, lines)],
                [Digit::new(waves, across, lines * wave_size)],
            )
        };
        let copy = layout(run, group);
        let writes = match image.axis == along {
            true => Pieces::new(copy.clone(), vector, image.bits, LdsOp::write)?,
            false => Pieces::new(layout(group, run), lines, image.bits, LdsOp::write)?,
        };

        self.code.ctx.comment("Fetch the vectors that the edge cuts, element by element.");
        let mut cursor = self.cursor(window, &copy);
        let exprs = &mut self.code.exprs;
        let cut = exprs.with_int(Op::And, edge, -i64::from(vector));
        cursor.byte = exprs.bytes_of(cut, access.ty);
        let (piece, mut packed) = (if whole > 1 { 1 } else { image.bits / 8 }, Packed::default());
        let shift =
            if image.axis == along { [exprs.int(0), cursor.byte] } else { [cut, exprs.int(0)] };
        for first in (0..copy.len()).step_by(vector as usize) {
            self.load_pieces(
                &cursor,
                copy.offset(first),
                staging.spread.vector_bytes(),
                piece,
                dword(),
                &mut packed,
            );
        }
        let addresses = self.addresses(image, &writes, Some(shift));
        for run in 0..copy.len() / writes.run {
            let line = self.code.exprs.with_int(
                Op::Add,
                cursor.line,
                writes.layout.offset(run * writes.run)[across],
            );
            let is_in_tile = self.code.exprs.with_int(Op::Lt, line, access.shape[across]);
            self.write_loaded(
                staging,
                (&copy, &packed),
                run,
                (&writes, &addresses),
                [block; 2],
                is_in_tile,
            );
        }
        Ok(())
    }
}
