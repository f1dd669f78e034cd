//! Executing a memory instruction for a whole wave.

use std::hash::BuildHasher;

use super::{
    LdsSide, Motion, Placement, Sources, Transfer, Transpose,
    address::{Addresses, Addressing, masks_lane},
    spaces::{Request, Visit},
};
use crate::{
    FindingKind,
    alu::number::sign_extend,
    checks::{
        global::{Clock, Kind},
        lds::Access,
        pending::Ticket,
    },
    memory::bytes::{Data, WIDEST},
    registers::{Bits, EXEC, LANES, M0, Registers, lanes_of},
    wave::Step,
};

pub(super) type Lanes = [Data; LANES];

fn gather(registers: &Registers, sources: Sources, shift: u32) -> Lanes {
    let mut lanes = [Data::default(); LANES];
    let indices = sources.into_iter().flat_map(|(first, count)| first..first + count);
    for (dword, index) in indices.enumerate() {
        for (data, &word) in lanes.iter_mut().zip(registers.row(index)) {
            data.value |= u128::from(word >> shift) << (32 * dword);
        }
        for (data, &word) in lanes.iter_mut().zip(registers.shadow(index).into_iter().flatten()) {
            data.undefined |= u128::from(word >> shift) << (32 * dword);
        }
    }
    lanes
}

fn gather_scalars(registers: &Registers, first: usize, dwords: usize) -> Data {
    (0..dwords).fold(Data::default(), |all, dword| {
        let Bits { value, undefined } = registers.scalar(first + dword, 32);
        all.or(Data { value: value.into(), undefined: undefined.into() }
            .map(|bits| bits << (32 * dword)))
    })
}

fn scatter(
    registers: &mut Registers,
    to: usize,
    dwords: usize,
    exec: u64,
    field: u32,
    lanes: &Lanes,
) {
    let tainted = lanes.iter().any(|data| data.undefined != 0);
    let mut rows = [[0; LANES]; 4];
    for (lane, data) in lanes.iter().enumerate() {
        for (dword, row) in rows.iter_mut().enumerate() {
            row[lane] = (data.value >> (32 * dword)) as u32;
        }
    }
    for (dword, row) in rows.iter().enumerate().take(dwords) {
        let shadow = tainted.then(|| lanes.map(|data| (data.undefined >> (32 * dword)) as u32));
        match field {
            u32::MAX => registers.set_row(to + dword, exec, row, shadow.as_ref()),
            _ => registers.merge_row(to + dword, exec, field, row, shadow.as_ref()),
        }
    }
}

impl Transpose {
    fn apply(&self, fetched: &Lanes, count: usize) -> Lanes {
        let mut lanes = [Data::default(); LANES];
        let mask = (1 << self.bits) - 1;
        for (element, sources) in (0..).zip(&self.sources) {
            for (data, &(lane, from)) in lanes[..count].iter_mut().zip(sources) {
                let moved =
                    |bits| (bits >> (u32::from(from) * self.bits) & mask) << (element * self.bits);
                *data = data.or(fetched[usize::from(lane)].map(moved));
            }
        }
        lanes
    }
}

impl Transfer {
    /// Extends a signed byte or short to `bits`.
    fn extend(&self, data: Data, bits: u32) -> Data {
        let extended = |value| {
            (sign_extend(value as u64, 8 * self.bytes as u32) as u32 as u128) & ((1 << bits) - 1)
        };
        if self.signed { data.map(extended) } else { data }
    }
}

impl<'k> Step<'_, 'k> {
    // Its arrays would otherwise enlarge the frame of every instruction.
    #[inline(never)]
    pub(crate) fn transfer(&mut self, transfer: &Transfer, ticket: Ticket) {
        let exec = match transfer.motion {
            _ if transfer.is_scalar() => 1,
            _ if transfer.transpose().is_some_and(|transpose| transpose.ignores_exec) => {
                self.wave.registers.all_lanes()
            }
            _ => self.branch_on(self.wave.registers.lane_mask(EXEC), "EXEC"),
        };
        let is_timed = self.run.launch.left_out.is_some();
        if is_timed && self.stops_for(self.stale_addresses(transfer, exec)) {
            return;
        }
        let mut visit = self.begin(transfer, ticket);
        let addresses = self.addresses(transfer, exec, transfer.offsets.0);
        self.trace(transfer, &addresses, exec);
        let lds_side = match transfer.motion {
            Motion::ToLds(side) | Motion::FromLds(side) => {
                Some(self.lds_side(transfer, side, exec))
            }
            _ => None,
        };
        if is_timed && self.leaves_out_transfer(transfer, &addresses, exec, lds_side.as_ref()) {
            return;
        }
        let mut lanes = [Data::default(); LANES];
        match transfer.motion {
            Motion::ScalarLoad { to, dwords } => {
                lanes[0] = self.load_scalars(transfer, &mut visit, &addresses, to, dwords);
            }
            Motion::ScalarStore { from, dwords } => {
                let mut addresses = addresses;
                addresses.of_lane[0] &= !3;
                lanes[0] = gather_scalars(&self.wave.registers, from, dwords);
                self.each_lane(&mut visit, &addresses, exec, &mut lanes, Request::Write);
            }
            Motion::ScalarAtomic { operation, data, dwords, returns } => {
                let operands = gather_scalars(&self.wave.registers, data, dwords);
                if usize::from(addresses.in_range[0]) == transfer.bytes {
                    let request = Request::Modify(operation, operands);
                    lanes[0] =
                        self.access(&mut visit, 0, addresses.of_lane[0], transfer.bytes, request);
                }
                if returns {
                    let old =
                        Bits { value: lanes[0].value as u64, undefined: lanes[0].undefined as u64 };
                    self.wave.registers.set_scalar(data, 8 * transfer.bytes as u32, old);
                }
            }
            Motion::Load { to, dwords, placement, ref transpose } => {
                self.read(transfer, &mut visit, &addresses, exec, &mut lanes);
                if let Some(offset) = transfer.offsets.1 {
                    let (addresses, mut second) =
                        (self.addresses(transfer, exec, offset), [Data::default(); LANES]);
                    self.read(transfer, &mut visit, &addresses, exec, &mut second);
                    for (data, second) in lanes.iter_mut().zip(second) {
                        *data = data.or(second.map(|bits| bits << (8 * transfer.bytes)));
                    }
                }
                if let Some(transpose) = transpose {
                    lanes = transpose.apply(&lanes, self.wave.registers.lanes);
                }
                let (bits, shift, field) = match placement {
                    Placement::Whole => (32, 0, u32::MAX),
                    Placement::Half(shift) => (16, shift, 0xFFFF << shift),
                    Placement::HalfAlone(shift) => (16, shift, u32::MAX),
                };
                if transfer.signed || shift != 0 {
                    lanes = lanes.map(|data| transfer.extend(data, bits).map(|bits| bits << shift));
                }
                scatter(&mut self.wave.registers, to, dwords, exec, field, &lanes);
            }
            Motion::Store { from, shift } => {
                lanes = gather(&self.wave.registers, from, shift);
                let second = transfer.offsets.1.filter(|&offset| offset != transfer.offsets.0);
                if let Some(offset) = second {
                    let addresses = self.addresses(transfer, exec, offset);
                    let request =
                        |data: Data| Request::Write(data.map(|bits| bits >> (8 * transfer.bytes)));
                    self.each_lane(&mut visit, &addresses, exec, &mut lanes.clone(), request);
                }
                let left = match transfer.addressing {
                    Addressing::Lds { .. } => {
                        self.move_lds::<true>(&addresses, transfer.bytes, exec, &mut lanes)
                    }
                    _ => exec,
                };
                self.each_lane(&mut visit, &addresses, left, &mut lanes, Request::Write);
            }
            Motion::Atomic { operation, data, to } => {
                let operands = gather(&self.wave.registers, data, 0);
                let second =
                    transfer.offsets.1.map(|offset| self.addresses(transfer, exec, offset));
                for (access, mut addresses) in [addresses].into_iter().chain(second).enumerate() {
                    let skipped = access * transfer.bytes;
                    lanes = operands.map(|data| data.map(|bits| bits >> (8 * skipped)));
                    addresses
                        .in_range
                        .iter_mut()
                        .filter(|kept| usize::from(**kept) < transfer.bytes)
                        .for_each(|kept| *kept = 0);
                    self.each_lane(&mut visit, &addresses, exec, &mut lanes, |data| {
                        Request::Modify(operation, data)
                    });
                    if let Some(to) = to.map(|to| to + skipped / 4) {
                        let dwords = transfer.bytes / 4;
                        scatter(&mut self.wave.registers, to, dwords, exec, u32::MAX, &lanes);
                    }
                }
            }
            Motion::ToLds(side) => {
                let Some((places, exec)) = lds_side else { return };
                self.read(transfer, &mut visit, &addresses, exec, &mut lanes);
                let bytes = if let LdsSide::Consecutive(_) = side {
                    transfer.bytes.max(4)
                } else {
                    transfer.bytes
                };
                for lane in lanes_of(exec) {
                    let request = Request::Write(transfer.extend(lanes[lane], 32));
                    self.access_lds(lane, places[lane] as usize, bytes, request);
                }
            }
            Motion::FromLds(_) => {
                let Some((places, exec)) = lds_side else { return };
                for lane in lanes_of(exec) {
                    lanes[lane] =
                        self.access_lds(lane, places[lane] as usize, transfer.bytes, Request::Read);
                }
                self.each_lane(&mut visit, &addresses, exec, &mut lanes, Request::Write);
            }
        }
        if let Some(observed) = visit.observed {
            self.wave.visibility.observe(ticket, observed);
            self.poll(rustc_hash::FxBuildHasher.hash_one(lanes.map(|data| data.value)));
        }
    }

    /// Enters the instruction in the histories that order it.
    fn begin(&mut self, transfer: &Transfer, ticket: Ticket) -> Visit<'k> {
        let atomic = matches!(transfer.motion, Motion::Atomic { .. });
        let mut visit =
            Visit { observed: transfer.observes().then(Clock::default), ..Visit::default() };
        let Some(history) = &mut self.group.lds_history else { return visit };
        if let Some(path) = transfer.lds_path() {
            history.begin(Access::new(self.wave.index as u32, self.op, ticket, path, atomic));
        }
        if !transfer.is_lds() {
            let kind = match transfer.motion {
                Motion::Load { .. } => Kind::Load,
                Motion::ScalarLoad { .. } | Motion::ToLds(_) => Kind::Fetch,
                Motion::Store { .. } | Motion::ScalarStore { .. } | Motion::FromLds(_) => {
                    Kind::Store
                }
                Motion::Atomic { .. } | Motion::ScalarAtomic { .. } => Kind::Atomic,
            };
            let visibility = &mut self.wave.visibility;
            visit.stamp = visibility.stamp(self.op, kind, transfer.scope, ticket);
            visit.released =
                (self.run.kernel.observes && transfer.releases()).then(|| visibility.release());
        }
        visit
    }

    fn addresses(&mut self, transfer: &Transfer, exec: u64, offset: i64) -> Addresses {
        let rules = (self.run.kernel.processor(), self.run.launch.soffset);
        let addresses = transfer.addressing.resolve(
            &self.wave.registers,
            exec,
            (offset, transfer.bytes),
            rules,
        );
        if addresses.undefined {
            self.report_undefined_address();
        } else if let alignment @ 2.. = transfer.alignment()
            && let Some(lane) = lanes_of(exec).find(|&lane| {
                addresses.in_range[lane] != 0 && !addresses.of_lane[lane].is_multiple_of(alignment)
            })
        {
            let past = addresses.of_lane[lane] % alignment;
            self.report(FindingKind::Misaligned, None, &|| {
                format!("lane {lane}'s address must be a multiple of {alignment}, but is {past} past one")
            });
        }
        addresses
    }

    fn report_undefined_address(&mut self) {
        self.report(FindingKind::Uninitialised, None, &|| {
            "the address depends on an uninitialised value".to_owned()
        });
    }

    fn read(
        &mut self,
        transfer: &Transfer,
        visit: &mut Visit<'k>,
        addresses: &Addresses,
        exec: u64,
        lanes: &mut Lanes,
    ) {
        let left = match transfer.addressing {
            Addressing::Lds { .. } => {
                self.move_lds::<false>(addresses, transfer.bytes, exec, lanes)
            }
            _ => self.read_input(addresses, exec, lanes),
        };
        self.each_lane(visit, addresses, left, lanes, |_| Request::Read);
    }

    /// Replaces each active lane's data by what its request finds: zero if it is out of range.
    #[inline]
    fn each_lane(
        &mut self,
        visit: &mut Visit<'k>,
        addresses: &Addresses,
        exec: u64,
        lanes: &mut Lanes,
        request: impl Fn(Data) -> Request,
    ) {
        for lane in lanes_of(exec) {
            lanes[lane] = match addresses.in_range[lane] {
                0 => Data::default(),
                bytes => self.access(
                    visit,
                    lane,
                    addresses.of_lane[lane],
                    bytes.into(),
                    request(lanes[lane]),
                ),
            };
        }
    }

    /// Returns a digest of the data loaded.
    fn load_scalars(
        &mut self,
        transfer: &Transfer,
        visit: &mut Visit<'k>,
        addresses: &Addresses,
        to: usize,
        dwords: usize,
    ) -> Data {
        let size = transfer.bytes.min(4);
        let start = addresses.of_lane[0] & !(size as u64 - 1);
        let mut digest = Data::default();
        for dword in 0..dwords {
            let data = match 4 * dword < addresses.in_range[0].into() {
                true => {
                    self.access(visit, 0, start.wrapping_add(4 * dword as u64), size, Request::Read)
                }
                false => Data::default(),
            };
            let Data { value, undefined } = transfer.extend(data, 32);
            self.wave.registers.set_scalar(
                to + dword,
                32,
                Bits { value: value as u64, undefined: undefined as u64 },
            );
            digest.value ^= value << (32 * dword % (8 * WIDEST));
        }
        digest
    }

    /// Each lane's LDS address in a move between memory and LDS, and the lanes that take part.
    fn lds_side(&mut self, transfer: &Transfer, side: LdsSide, exec: u64) -> ([u32; LANES], u64) {
        let registers = &self.wave.registers;
        let (mut places, mut undefined, mut moving) = ([0; LANES], 0, exec);
        for lane in lanes_of(exec) {
            let (base, past) = match side {
                LdsSide::Consecutive(stride) => {
                    (registers.scalar(M0, 32).map(|m0| m0 & 0x3FFFF), stride * lane as u32)
                }
                LdsSide::Addressed(index) => (registers.lane(index, lane, 32), 0),
            };
            places[lane] =
                (base.value as u32).wrapping_add(past).wrapping_add(transfer.offsets.0 as u32);
            undefined |= base.undefined;
            if matches!(side, LdsSide::Addressed(_)) && masks_lane(base.value) {
                moving &= !(1 << lane);
            }
        }
        if undefined != 0 {
            self.report_undefined_address();
        }
        if let Some(tracer) = &mut self.tracer {
            tracer.lds(self.wave.index, &places[..self.wave.registers.lanes], moving);
        }
        (places, moving)
    }

    fn trace(&mut self, transfer: &Transfer, addresses: &Addresses, exec: u64) {
        let Some(tracer) = &mut self.tracer else { return };
        let (wave, lanes) = (self.wave.index, self.wave.registers.lanes);
        match transfer.addressing {
            _ if transfer.is_scalar() => {}
            Addressing::Lds { .. } => {
                let places =
                    addresses.of_lane.map(|at| (at as u32).wrapping_sub(transfer.offsets.0 as u32));
                tracer.lds(wave, &places[..lanes], exec);
            }
            _ => {
                let in_range = lanes_of(exec).filter(|&lane| addresses.in_range[lane] != 0);
                let mask = in_range.fold(0, |mask, lane| mask | 1 << lane);
                tracer.memory(wave, &addresses.of_lane[..lanes], mask, transfer.bytes as u32);
            }
        }
    }
}
