//! Tiles in LDS: their buffers, filling those outside a pipelined loop, and reading them.
//!
//! A copy takes any tile, with zeros beyond the tensor. Whole vectors go first. Where an edge of the
//! tensor cuts a vector of each line, a second pass fetches those in smaller pieces.

use std::rc::Rc;

use gpu_arch::RegisterFile;
use isa::VirtualRegister;
use regalloc::LdsAllocation;

use super::{
    Emitter,
    edges::{CutVector, Edge},
    tile::Formula,
};
use crate::{
    Result,
    expr::{ExprId, Op, Type, ValueId},
    graph::whole_byte_elements,
    layout::{Digit, Layout, Vectors},
    select::{Addresses, LdsPlace, Packed, Transfer, Window, Words, pack, region, word_of},
    tile::{Copy, Kind, OpId, Pieces, transposing_read},
};

/// The LDS of one value: one or more buffers side by side.
#[derive(Clone)]
pub(super) struct Buffers {
    pub(super) block: LdsAllocation,
    count: u32,
    batch: u32,
    pub(super) vectors: Vectors,
    pub(super) writes: Addresses,
    pub(super) reads: Vec<(OpId, Addresses)>,
    /// If its loop refills it piece by piece.
    pieces: Option<Pieces>,
    /// Its batches may alternate, so an access cannot name its buffer. It names one half of the block
    /// for even tiles and the other for odd ones, which orders it as those to the other fills are.
    pub(super) is_named_by_tile: bool,
}

impl Buffers {
    /// These as one buffer, for accesses whose registers say which they mean.
    pub(super) fn as_one(&self) -> Self {
        Self { count: 1, ..self.clone() }
    }

    /// The tiles after which its buffers come round.
    pub(super) fn period(&self) -> u32 {
        self.count * self.batch
    }

    /// The buffer that holds `tile`.
    pub(super) fn holding(&self, tile: u32) -> LdsPlace {
        let (mut buffer, bytes) = (self.block, self.block.bytes / self.count);
        (buffer.offset, buffer.bytes) =
            (buffer.offset + tile / self.batch % self.count * bytes, bytes);
        LdsPlace { buffer, block: self.block }
    }

    /// The part of that buffer which names the pieces of `loads`, or all if it has no pieces.
    pub(super) fn naming(&self, tile: u32, loads: &[u32]) -> LdsAllocation {
        let mut buffer = self.holding(tile).buffer;
        if self.is_named_by_tile {
            buffer.bytes = self.block.bytes / 2;
            buffer.offset = self.block.offset + tile % 2 * buffer.bytes;
        }
        if let Some(pieces) = &self.pieces {
            let (slices, bytes) = (pieces.slices(loads), buffer.bytes / pieces.count());
            buffer.offset += slices.start * bytes;
            buffer.bytes = (slices.end - slices.start) * bytes;
        }
        buffer
    }
}

/// What a copy or write puts in LDS.
pub(super) enum Contents {
    Loaded(Packed),
    Computed(Formula),
}

/// Registers for each vector of a copy, which nothing needs any more.
#[derive(Clone, Copy)]
pub(super) struct Spare<'r> {
    pub(super) data: &'r [VirtualRegister],
    pub(super) are_zero: bool,
}

/// Fills whose loads have been issued.
pub(super) struct Fetched<'k> {
    fills: Vec<OpId>,
    contents: Vec<Contents>,
    cuts: Vec<Cut<'k>>,
}

/// An edge of a tensor that may fall within the vectors of a copied tile.
struct Cut<'k> {
    copy: &'k Copy,
    fill: OpId,
    window: Window,
    edge: Edge,
    is_cut: ExprId,
}

impl<'k> Emitter<'k> {
    /// Takes LDS, once no wave uses it any more.
    pub(super) fn claim_lds(&mut self, bytes: u32) -> Result<LdsAllocation> {
        let block = self.code.ctx.allocate_lds(bytes.next_multiple_of(16), 16)?;
        if self.lds_was_used {
            self.code.ctx.barrier(&[region(block)]);
        }
        Ok(block)
    }

    pub(super) fn return_lds(&mut self, block: LdsAllocation) {
        self.code.ctx.free_lds(block);
        self.lds_was_used = true;
    }

    /// Gives each of `fills` buffers for `tiles` tiles, once no wave uses those any more.
    pub(super) fn claim_buffers(&mut self, fills: &[OpId], tiles: u32) -> Result<()> {
        let kernel = self.kernel;
        for &fill in fills {
            let (value, count, vectors) =
                (kernel[fill].result(), kernel.lds_buffers(fill, tiles), kernel.writes(fill));
            let (image, batch) =
                (kernel.image(value), kernel[fill].as_copy().map_or(1, |copy| copy.batch));
            let block = self.code.ctx.allocate_lds(image.bytes() * count, 16)?;
            let reads =
                self.uses.users(value).iter().filter_map(|&user| match &kernel[user].kind {
                    Kind::Read(read) => {
                        Some((user, self.code.addresses(image, &read.fetches, None)))
                    }
                    _ => None,
                });
            let (reads, writes) =
                (reads.collect(), self.code.addresses(&kernel.written_image(fill), &vectors, None));
            let owner = self.uses.owner(self.uses.block(fill));
            let pipeline = owner.and_then(|owner| kernel[owner].as_loop()?.pipeline.as_ref());
            let pieces = pipeline
                .filter(|pipeline| pipeline.is_rolling())
                .map(|_| Pieces::new(kernel, self.uses, fill));
            let is_named_by_tile = batch > 1 && pipeline.is_some_and(|it| it.alternates);
            let buffers =
                Buffers { block, count, batch, vectors, writes, reads, pieces, is_named_by_tile };
            self.buffers.insert(value, Rc::new(buffers));
        }
        if self.lds_was_used && !fills.is_empty() {
            self.synchronise(fills);
        }
        Ok(())
    }

    pub(super) fn return_buffers(&mut self, value: ValueId) {
        if let Some(buffers) = self.buffers.remove(&value) {
            self.return_lds(buffers.block);
        }
    }

    pub(super) fn buffers_of(&self, fill: OpId) -> Rc<Buffers> {
        self.buffers[&self.kernel[fill].result()].clone()
    }

    /// A barrier for all the buffers of `fills`.
    pub(super) fn synchronise(&mut self, fills: &[OpId]) {
        let regions: Vec<_> =
            fills.iter().map(|&fill| region(self.buffers_of(fill).block)).collect();
        self.code.ctx.barrier(&regions);
    }

    /// Issues the loads of the copy or write `first`, and of those right after it.
    pub(super) fn fetch_fills(&mut self, first: OpId) -> Fetched<'k> {
        let rest = self.kernel.ops(self.uses.block(first)).skip_while(|&(id, _)| id != first);
        let fills: Vec<_> = rest.take_while(|(_, op)| op.fills_lds()).map(|(id, _)| id).collect();
        self.fetch_into(fills, |_| None)
    }

    /// Issues the loads of `fills`, into the `registers` of those that have some.
    pub(super) fn fetch_into<'r>(
        &mut self,
        fills: Vec<OpId>,
        registers: impl Fn(OpId) -> Option<Spare<'r>>,
    ) -> Fetched<'k> {
        self.code.ctx.comment("Copy the operands to LDS, with zeros beyond their edges.");
        let mut cuts = Vec::new();
        let contents =
            fills.iter().map(|&fill| self.contents(fill, registers(fill), &mut cuts)).collect();
        Fetched { fills, contents, cuts }
    }

    /// Emits the copy or write `first` together with those right after it, unless it has been.
    pub(super) fn stage(&mut self, first: OpId) -> Result<()> {
        if self.buffers.contains_key(&self.kernel[first].result()) {
            return Ok(());
        }
        let fetched = self.fetched.take().unwrap_or_else(|| self.fetch_fills(first));
        self.claim_buffers(&fetched.fills, 1)?;
        self.fill_buffers(&fetched)?;
        self.synchronise(&fetched.fills);
        Ok(())
    }

    /// Writes what has been fetched to the first buffer of each fill.
    pub(super) fn fill_buffers(
        &mut self,
        Fetched { fills, contents, cuts }: &Fetched,
    ) -> Result<()> {
        for (&fill, contents) in fills.iter().zip(contents) {
            (0..self.buffers_of(fill).vectors.count())
                .for_each(|vector| self.write_contents(fill, contents, vector, 0));
        }
        let any_cut = self.any(cuts.iter().map(|cut| cut.is_cut));
        self.only_if("whole_vectors", any_cut, |this| {
            this.code.ctx.keep_order(true);
            this.synchronise(fills);
            let mut cuts: Vec<_> = cuts.iter().collect();
            cuts.sort_by_key(|cut| (cut.edge == Edge::Start, cut.is_cut));
            for alike in cuts.chunk_by(|a, b| a.is_cut == b.is_cut) {
                let patch = |this: &mut Self| alike.iter().for_each(|cut| this.patch(cut));
                this.when("patched", alike[0].is_cut, patch);
            }
            this.code.ctx.keep_order(false);
            Ok(())
        })
    }

    /// Loads what `fill` copies, and notes the edges that this leaves out.
    fn contents(
        &mut self,
        fill: OpId,
        registers: Option<Spare<'_>>,
        cuts: &mut Vec<Cut<'k>>,
    ) -> Contents {
        let op = &self.kernel[fill];
        let Some(copy @ Copy { access, loads, .. }) = op.as_copy() else {
            return Contents::Computed(self.formula(&op.operands[0]));
        };
        let bytes = loads.bytes(access.ty.bits());
        let (file, dwords) = (RegisterFile::Vector, bytes.div_ceil(4));
        let fresh = |this: &mut Self| -> Vec<_> {
            (0..loads.count())
                .map(|_| this.code.ctx.named_register("loaded", file, dwords))
                .collect()
        };
        // The second pass would need the indices in a layout of its own.
        if access.gathered.contains(&true) {
            let data = registers.map_or_else(|| fresh(self), |it| it.data.to_vec());
            self.load_into(fill, loads, &data);
            return Contents::Loaded(self.dwords_in(&data, bytes));
        }
        let access = self.resolve(access);
        let window = self.code.window(access);
        let fits = self.code.fits_buffer(window, &loads.layout);
        let cursor = if self.code.exprs.as_int(fits) == Some(1) {
            let whole = self.code.whole_vectors(window, loads.length);
            self.code.open(whole, &loads.layout, true)
        } else {
            self.code.cursor(window, &loads.layout)
        };
        // A masked load leaves the lanes outside as they are.
        let is_cleared = cursor.buffer.is_none() && registers.is_none() && !self.kernel.is_frugal;
        let cleared =
            is_cleared.then(|| self.code.zeroed_blocks("loaded", file, dwords, loads.count()));
        let (data, are_zero) = match (registers, cleared.flatten()) {
            (Some(Spare { data, are_zero }), _) => (data.to_vec(), are_zero),
            (None, Some(cleared)) => (cleared, true),
            (None, None) => (fresh(self), false),
        };
        let transfer = if are_zero { Transfer::LoadOverZeros } else { Transfer::Load };
        for (&data, vector) in data.iter().zip(0..) {
            self.code.transfer(&cursor, loads.offset(vector), 0, bytes, data, transfer);
        }
        for edge in Edge::BOTH {
            let is_cut = self.code.cuts_vector(edge.position(&window), loads.length);
            cuts.push(Cut { copy, fill, window, edge, is_cut });
        }
        Contents::Loaded(self.dwords_in(&data, bytes))
    }

    /// What `data` holds now, where each register has `bytes` bytes of any type.
    pub(super) fn dwords_in(&mut self, data: &[VirtualRegister], bytes: u32) -> Packed {
        let mut packed = Packed::default();
        data.iter()
            .for_each(|&data| self.code.append_words(data, bytes, word_of(Type::I32), &mut packed));
        packed
    }

    /// Writes one vector of `fill` to the buffer of `tile`.
    pub(super) fn write_contents(
        &mut self,
        fill: OpId,
        contents: &Contents,
        vector: u32,
        tile: u32,
    ) {
        let (buffers, bits) = (self.buffers_of(fill), self.kernel.written_image(fill).bits);
        let words = match (contents, self.kernel[fill].as_copy()) {
            (Contents::Loaded(packed), Some(copy)) => {
                self.regrouped(packed, &copy.loads.layout, &copy.writes, vector, bits)
            }
            (Contents::Computed(formula), _) => {
                let Vectors { ref layout, length } = buffers.vectors;
                let elements =
                    self.elements(formula, layout, vector * length..(vector + 1) * length);
                pack(&mut self.code.exprs, &elements, bits)
            }
            (Contents::Loaded(_), None) => unreachable!("only a copy has its contents loaded"),
        };
        let always = self.code.exprs.boolean(true);
        self.code.write_vector(&words, vector, &buffers.writes, buffers.holding(tile), always);
    }

    /// The words of one of `writes`, from data that was loaded in `layout`.
    fn regrouped(
        &mut self,
        packed: &Packed,
        layout: &Layout,
        writes: &Vectors,
        vector: u32,
        bits: u32,
    ) -> Words {
        let word_bits = writes.lds_bytes(bits).min(4) * 8;
        if word_bits == packed.word_bits && layout.registers() == writes.layout.registers() {
            let count = (writes.length * bits / word_bits) as usize;
            return Words::from_slice(&packed.words[vector as usize * count..][..count]);
        }
        let registers = vector * writes.length..(vector + 1) * writes.length;
        let indices = registers.map(|register| layout.index_of(writes.layout.offset(register)));
        packed.gather(&mut self.code.exprs, indices, bits, word_bits)
    }

    /// Rewrites the vector of each line that the tensor's edge cuts, with a thread for each line.
    fn patch(&mut self, &Cut { copy, fill, window, edge, .. }: &Cut<'_>) {
        let (access, image, vector) =
            (window.access, &self.kernel.written_image(fill), copy.loads.length);
        let (along, across, whole) =
            (access.contiguous, access.strided(), whole_byte_elements(access.ty));
        // Turned round, packed elements fill whole bytes only if a thread takes several lines.
        let lines = if image.axis == along { 1 } else { whole };
        let (wave_size, waves) = (self.code.ctx.wave_size(), self.kernel.waves);
        let threads = lines * wave_size * waves;
        let (run, group) = (Digit::new(vector, along, 1), Digit::new(lines, across, 1));
        let vectors = |first: Digit, second| {
            let repeats = Digit::new(access.shape[across].div_ceil(threads), across, threads);
            let layout = Layout::new(
                [first, second, repeats],
                [Digit::new(wave_size, across, lines)],
                [Digit::new(waves, across, lines * wave_size)],
            );
            Vectors { layout, length: first.size }
        };
        let loads = vectors(run, group);
        let writes = match image.axis == along {
            true => Vectors { length: copy.writes.length, ..loads.clone() },
            false => vectors(group, run),
        };

        self.code.ctx.comment("Fetch the vectors that the edge cuts.");
        let (cursor, exprs) = (self.code.cursor(window, &loads.layout), &mut self.code.exprs);
        let cut = CutVector::new(exprs, &window, &loads, edge);
        let first = exprs.with_int(Op::And, edge.position(&window), -i64::from(vector));
        let shift = match image.axis == along {
            true if image.pitch == image.bits => [exprs.int(0), cut.start],
            true => [exprs.int(0), exprs.with_int(Op::Mul, first, image.pitch / 8)],
            false => [first, exprs.int(0)],
        };
        let mut packed =
            Packed { words: Vec::new(), word_bits: loads.bytes(image.bits).min(4) * 8 };
        for index in 0..loads.count() {
            packed.words.extend(self.load_cut_vector(&cut, &cursor, loads.offset(index)));
        }
        let (addresses, place) =
            (self.code.addresses(image, &writes, Some(shift)), self.buffers_of(fill).holding(0));
        for index in 0..writes.count() {
            let line = self.code.exprs.with_int(Op::Add, cursor.line, writes.offset(index)[across]);
            let is_in_tile = self.code.exprs.with_int(Op::Lt, line, access.shape[across]);
            let words = self.regrouped(&packed, &loads.layout, &writes, index, image.bits);
            self.code.write_vector(&words, index, &addresses, place, is_in_tile);
        }
    }

    /// Reads one fragment of `tile` into `kept` registers, or else into new ones.
    pub(super) fn read_fragment(
        &mut self,
        op: OpId,
        part: u32,
        tile: u32,
        kept: Option<VirtualRegister>,
    ) -> VirtualRegister {
        let dwords = self.kernel.part_registers(op);
        let data = kept.unwrap_or_else(|| {
            self.code.ctx.named_register("fragment", RegisterFile::Vector, dwords)
        });
        self.set_fragment(self.kernel[op].result(), part, tile, data);
        self.read_into(op, part, tile, data);
        data
    }

    pub(super) fn read_into(&mut self, op: OpId, part: u32, tile: u32, data: VirtualRegister) {
        let (kernel, Kind::Read(read)) = (self.kernel, &self.kernel[op].kind) else { return };
        let (buffers, bits) =
            (self.buffers[&kernel.source(op)].clone(), kernel[kernel[op].result()].ty.bits());
        let (_, addresses) = buffers
            .reads
            .iter()
            .find(|(reader, _)| *reader == op)
            .expect("each read has addresses");
        let (bytes, position) = (addresses.bytes, tile % buffers.batch * kernel.parts(op) + part);
        let (accesses, dwords) =
            (read.fragment.unwrap_or(read.fetches.length) * bits / 8 / bytes, bytes.div_ceil(4));
        // Bytes that lie apart in LDS, like pre-swizzled scales, are read singly and then packed.
        let (is_scattered, mut scattered) = (bytes < 4 && accesses > 1, Packed::default());
        let needed = buffers.pieces.as_ref().map_or(&[][..], |pieces| pieces.needed(op, part));
        let (place, named) = (buffers.holding(tile), buffers.naming(tile, needed));
        for access in 0..accesses {
            let at = self.code.lds_access(addresses, position * accesses + access, place);
            let at = at.region(named.offset, named.bytes);
            let piece = if is_scattered {
                self.code.ctx.register(RegisterFile::Vector, 1)
            } else {
                data.part(access * dwords, dwords)
            };
            match read.transposes.then(|| transposing_read(kernel.processor(), bits)).flatten() {
                Some(instruction) => self.code.ctx.lds_read_transposed(piece, instruction, &at),
                None => self.code.ctx.lds_read(piece, bytes, &at),
            }
            if is_scattered {
                self.code.append_words(piece, bytes, word_of(Type::I32), &mut scattered);
            }
        }
        if is_scattered {
            let words = pack(&mut self.code.exprs, &scattered.words, scattered.word_bits);
            self.code.write_all(&words, data);
        }
    }
}
