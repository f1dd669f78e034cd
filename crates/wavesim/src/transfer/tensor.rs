//! gfx1250's moves of a tile between a tensor and LDS: section 10.11 of the CDNA5 manual.

use std::ops::Range;

use super::{
    spaces::{Request, Visit},
    stale::Location,
};
use crate::{
    FindingKind,
    checks::{
        global::{Kind, Scope},
        lds::{Access, Path},
        pending::Ticket,
    },
    memory::bytes::{Data, WIDEST},
    operands::Operands,
    registers::low_bits,
    stale::Origins,
    wave::Step,
};

/// The dwords in each group of a descriptor.
const GROUPS: [usize; 4] = [4, 8, 4, 4];

pub(crate) struct TensorMove {
    /// The first SGPR of each group that is given.
    groups: [Option<usize>; 4],
    stores: bool,
}

impl TensorMove {
    pub(crate) fn decode(operands: &Operands) -> Option<Self> {
        let groups = std::array::from_fn(|group| {
            operands
                .all
                .get(group)
                .filter(|given| given.dwords() as usize == GROUPS[group])?
                .scalar()
        });
        let stores = match operands.opcode.mnemonic() {
            "tensor_load_to_lds" => false,
            "tensor_store_from_lds" => true,
            _ => return None,
        };
        Some(Self { groups, stores })
    }
}

struct Descriptor([[u32; 8]; 4]);

impl Descriptor {
    fn field(&self, group: usize, first: usize, bits: u32) -> u64 {
        let dwords = self.0[group][first / 32..].iter().take(3);
        let window = dwords.rfold(0, |window, &dword| window << 32 | u128::from(dword));
        (window >> (first % 32)) as u64 & low_bits(bits)
    }

    fn gathers(&self) -> bool {
        self.field(0, 31, 1) != 0
    }

    /// For each dimension above the first, the tile's size and the tensor's size and stride.
    fn dimensions(&self) -> [[u64; 3]; 4] {
        let places = [
            [(1, 128), (1, 80), (1, 160)],
            [(1, 144), (2, 0), (1, 208)],
            [(2, 112), (2, 32), (2, 64)],
            [(3, 80), (3, 48), (3, 0)],
        ];
        let mut dimensions = places
            .map(|places| [0, 1, 2].map(|i| self.field(places[i].0, places[i].1, [16, 32, 48][i])));
        for (index, dimension) in dimensions.iter_mut().enumerate() {
            if dimension[0] == 0 || index > 0 && self.gathers() {
                *dimension = [1, 1, 0];
            }
        }
        dimensions
    }

    /// The element at which row `row` of the tile starts, unless it is outside the tensor.
    fn row_start(&self, mut row: u64) -> Option<u64> {
        let mut start = 0u64;
        for (dimension, [tile, size, stride]) in self.dimensions().into_iter().enumerate() {
            let mut index = row % tile;
            if dimension == 0 && self.gathers() {
                let bits = 16 << self.field(0, 30, 1);
                let first = index as usize * bits % 256;
                index = self.field(2 + first / 128, first % 128, bits as u32);
            }
            start = start.wrapping_add((index < size).then_some(index)?.wrapping_mul(stride));
            row /= tile;
        }
        Some(start)
    }
}

impl Step<'_, '_> {
    /// Returns false for a descriptor that iterates, signals a barrier or names other workgroups.
    pub(crate) fn move_tensor(&mut self, tensor: &TensorMove, ticket: Ticket) -> bool {
        let mut descriptor = Descriptor([[0; 8]; 4]);
        for (group, first) in tensor.groups.iter().enumerate() {
            for (dword, index) in first.iter().flat_map(|&at| at..at + GROUPS[group]).enumerate() {
                let bits = self.wave.registers.scalar(index, 32);
                descriptor.0[group][dword] = self.branch_on(bits, "the tensor's descriptor") as u32;
                if bits.undefined != 0 {
                    return true;
                }
            }
        }
        let field = |group, first, bits| descriptor.field(group, first, bits);
        if field(0, 0, 2) == 0 {
            return true;
        } else if field(1, 18, 2) != 0 || field(1, 0, 16) != 0 && !tensor.stores {
            return false;
        }
        let element = 1 << field(1, 16, 2);
        let (row_bytes, inside) = (field(1, 112, 16) * element, field(1, 48, 32) * element);
        let rows = descriptor.dimensions().iter().map(|[tile, ..]| tile).product::<u64>();
        let (bytes, size) = (rows.saturating_mul(row_bytes), self.group.lds.len());
        if bytes > size as u64 {
            self.report(FindingKind::OutOfBounds, None, &|| {
                format!("the tile has {bytes} bytes, but the workgroup has {size} bytes of LDS")
            });
            return true;
        }
        let pads = field(1, 20, 1) != 0 && !tensor.stores;
        let (interval, padding) =
            (8 << field(1, 22, 3), if pads { 4 * (field(1, 25, 7) + 1) } else { 0 });

        let (lds_address, base) = (field(0, 32, 32), field(0, 64, 57));
        let address_of =
            |row| Some(descriptor.row_start(row)?.wrapping_mul(element).wrapping_add(base));
        let starts: Vec<_> =
            (0..bytes.checked_div(row_bytes).unwrap_or(0)).map(address_of).collect();
        if let Some(tracer) = &mut self.tracer {
            let row = |&start: &u64| start..start.saturating_add(inside.min(row_bytes));
            let rows: Vec<_> = starts.iter().flatten().map(row).collect();
            tracer.tile(self.wave.index, &rows, lds_address as u32, bytes as u32);
        }
        let is_timed = self.run.launch.left_out.is_some();
        let padded = bytes + bytes.saturating_sub(1) / interval * padding;
        let in_lds = lds_address as usize..(lds_address + padded) as usize;
        if is_timed && self.leaves_out_tile(tensor.stores, &starts, in_lds) {
            return true;
        }
        let mut visit = Visit::default();
        if let Some(history) = &mut self.group.lds_history {
            history.begin(Access::new(
                self.wave.index as u32,
                self.op,
                ticket,
                Path::Tensor,
                false,
            ));
            let kind = if tensor.stores { Kind::Store } else { Kind::Fetch };
            visit.stamp = self.wave.visibility.stamp(self.op, kind, Scope::Unit, ticket);
        }
        let mut done = 0;
        while done < bytes {
            let along = done % row_bytes;
            let start = starts[(done / row_bytes) as usize].filter(|_| along < inside);
            let end = if start.is_some() { inside.min(row_bytes) } else { row_bytes };
            let unbroken = if pads { interval - done % interval } else { u64::MAX };
            let piece = (end - along).min(unbroken).min(WIDEST as u64) as usize;
            let place = (lds_address + done + done / interval * padding) as usize;
            let address = start.map(|start| start.wrapping_add(along));
            if !tensor.stores {
                let read = |at| self.access(&mut visit, 0, at, piece, Request::Read);
                let data = address.map_or(Data::default(), read);
                self.access_lds(0, place, piece, Request::Write(data));
                self.note_store(Location::Lds(place..place + piece), Origins::NONE);
            } else if let Some(address) = address {
                let data = self.access_lds(0, place, piece, Request::Read);
                self.access(&mut visit, 0, address, piece, Request::Write(data));
            }
            done += piece as u64;
        }
        true
    }

    /// Whether a timed run leaves out the move of a tile whose rows have these `starts`.
    fn leaves_out_tile(&mut self, stores: bool, starts: &[Option<u64>], lds: Range<usize>) -> bool {
        let first = starts.iter().flatten().next();
        let buffer = first.and_then(|&start| self.run.memory.nearest(start)).map(Location::buffer);
        let Some(buffer) = buffer else { return false };
        let lds = Location::Lds(lds);
        let (from, to) = if stores { (lds, buffer) } else { (buffer, lds) };
        let origins = self.stale_at(from, true);
        if origins.any() {
            self.note_store(to, origins);
        }
        origins.any()
    }
}
