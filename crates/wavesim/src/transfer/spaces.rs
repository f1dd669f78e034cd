//! One lane's access to global memory, LDS or scratch memory, with its checks.

use super::atomic::Atomic;
use crate::{
    FindingKind,
    checks::{
        global::{Clock, Missing, Stamp},
        history::Race,
        lds::{Access, Accessor},
        overtaken::Overtaking,
    },
    memory::{
        Allocation, PAGE_BYTES, Use,
        bytes::{Bytes, Data, byte_mask},
        pieces,
    },
    operands::{PRIVATE_APERTURE, SHARED_APERTURE},
    wave::Step,
};

/// What a lane does at its address.
#[derive(Clone, Copy)]
pub(super) enum Request {
    Read,
    Write(Data),
    Modify(Atomic, Data),
}

impl Request {
    /// Performs it, and returns the old contents and the bits that changed.
    #[inline(always)]
    fn perform(self, storage: &mut Bytes, at: usize, bytes: usize) -> (Data, u128) {
        match self {
            Self::Read => (storage.load(at, bytes), 0),
            Self::Write(data) => (Data::default(), storage.store(at, bytes, data)),
            Self::Modify(operation, data) => {
                let old = storage.load(at, bytes);
                (old, storage.store(at, bytes, operation.apply(old, data)))
            }
        }
    }

    fn verb(self) -> &'static str {
        if let Self::Read = self { "reads" } else { "writes" }
    }
}

/// What the lanes of one instruction share on their way to global memory.
#[derive(Default)]
pub(super) struct Visit<'m> {
    pub stamp: Stamp,
    /// What its writes release.
    pub released: Option<Clock>,
    /// What its reads have observed, if they can.
    pub observed: Option<Clock>,
    /// The buffer of the last lane, which is likely the next one's too.
    pub allocation: Option<&'m Allocation>,
}

impl<'k> Step<'_, 'k> {
    /// Accesses `bytes` bytes at a flat address, and returns what was there.
    #[inline(always)]
    pub(super) fn access(
        &mut self,
        visit: &mut Visit<'k>,
        lane: usize,
        address: u64,
        bytes: usize,
        request: Request,
    ) -> Data {
        if address >> 32 == SHARED_APERTURE >> 32 {
            self.access_lds(lane, address as u32 as usize, bytes, request)
        } else if address >> 58 == PRIVATE_APERTURE >> 58 {
            self.access_scratch(lane, address as u32 as usize, bytes, request)
        } else {
            self.access_global(visit, lane, address, bytes, request)
        }
    }

    #[inline(always)]
    pub(super) fn access_lds(
        &mut self,
        lane: usize,
        at: usize,
        bytes: usize,
        request: Request,
    ) -> Data {
        let verb = request.verb();
        if at + bytes > self.group.lds.len() {
            return self.access_beyond_lds(lane, at, bytes, request);
        }
        let (old, changed) = request.perform(&mut self.group.lds, at, bytes);
        if let Some(history) = &mut self.group.lds_history {
            let by = Accessor {
                pending: &self.wave.pending,
                barriers_passed: self.wave.barriers_passed,
            };
            let conflict = match request {
                Request::Read => history.read(at, bytes, &by),
                _ => history.write(at, bytes, changed != 0, &by),
            };
            if let Some(earlier) = conflict {
                self.report_lds(earlier, at, verb);
            }
        }
        old
    }

    /// An access that ends past the workgroup's LDS. The hardware grants whole blocks, so a read finds
    /// garbage up to the end of the last, and zeros from there.
    #[cold]
    fn access_beyond_lds(
        &mut self,
        lane: usize,
        at: usize,
        bytes: usize,
        request: Request,
    ) -> Data {
        let (size, verb) = (self.group.lds.len(), request.verb());
        let reads = matches!(request, Request::Read);
        let kind = if reads { FindingKind::ReadBeyondLds } else { FindingKind::OutOfBounds };
        self.report(kind, None, &|| {
            format!("lane {lane} {verb} {bytes} bytes at LDS address {at}, but the workgroup has {size} bytes of LDS")
        });
        if !reads {
            return Data::default();
        }
        let granted =
            size.next_multiple_of(self.run.kernel.processor().limits().lds_granule as usize);
        let [inside, within_grant] = [size, granted].map(|end| end.saturating_sub(at).min(bytes));
        let found =
            if inside > 0 { self.access_lds(lane, at, inside, request) } else { Data::default() };
        found.or(Data { value: 0, undefined: byte_mask(within_grant) & !byte_mask(inside) })
    }

    #[cold]
    pub(super) fn report_lds(&mut self, earlier: Access, at: usize, verb: &str) {
        if earlier.wave as usize == self.wave.index {
            let (counter, count) = self.wave.pending.wait_for(earlier.ticket);
            let counter = counter.name(self.run.kernel.processor());
            self.report(FindingKind::PendingLds, Some(earlier.op), &|| {
                format!("this {verb} LDS address {at} while an earlier access to it is pending; wait for {counter} to reach {count}")
            });
        } else {
            self.report(FindingKind::LdsRace, Some(earlier.op), &|| {
                format!(
                    "this {verb} LDS address {at} in a race with wave {}; the first access needs a wait and then a barrier before the second",
                    earlier.wave
                )
            });
        }
    }

    #[inline(never)]
    fn access_scratch(&mut self, lane: usize, at: usize, bytes: usize, request: Request) -> Data {
        let (size, verb) = (self.wave.scratch.len() / self.wave.registers.lanes, request.verb());
        if at + bytes > size {
            self.report(FindingKind::OutOfBounds, None, &|| {
                format!("lane {lane} {verb} {bytes} bytes at scratch address {at}, but the kernel declares {size} bytes")
            });
            return Data::default();
        }
        request.perform(&mut self.wave.scratch, lane * size + at, bytes).0
    }

    #[inline(never)]
    fn access_global(
        &mut self,
        visit: &mut Visit<'k>,
        lane: usize,
        address: u64,
        bytes: usize,
        request: Request,
    ) -> Data {
        let memory = self.run.memory;
        let holds = |found: &&Allocation| found.holds(address, bytes);
        visit.allocation = visit.allocation.filter(holds).or_else(|| memory.nearest(address));
        let Some(allocation) = visit.allocation.filter(holds) else {
            self.report_outside(visit.allocation, lane, address, bytes, request);
            return Data::default();
        };
        let usage = allocation.buffer.usage;
        let place =
            || format!("byte {} of `{}`", address - allocation.start, allocation.buffer.name);
        if usage == Use::Input && !matches!(request, Request::Read) {
            self.report(FindingKind::OutOfBounds, None, &|| {
                format!("lane {lane} writes {}, which is read-only", place())
            });
            return Data::default();
        }
        let mut request = request;
        if let (Request::Write(data) | Request::Modify(_, data), Use::Output) =
            (&mut request, usage)
            && std::mem::take(&mut data.undefined) & byte_mask(bytes) != 0
        {
            self.report(FindingKind::Uninitialised, None, &|| {
                format!("lane {lane} stores an uninitialised value at {}", place())
            });
        }
        let (mut found, mut race) = (Data::default(), None);
        let tracked = self.run.launch.checks && usage != Use::Input;
        let may_undo = tracked || self.run.launch.left_out.is_some();
        for (at, range) in pieces(address, bytes) {
            if let Some(page) = allocation.frozen_page(at) {
                let data = page.load((at % PAGE_BYTES) as usize, range.len());
                found = found.or(data.map(|bits| bits << (8 * range.start)));
                continue;
            }
            let piece = match request {
                Request::Write(data) => Request::Write(data.map(|bits| bits >> (8 * range.start))),
                whole => whole,
            };
            memory.with_page(allocation, at, |page, offset| {
                if may_undo && !matches!(piece, Request::Read) {
                    page.keep();
                }
                let (old, changed) = piece.perform(&mut page.bytes, offset, range.len());
                found = found.or(old.map(|bits| bits << (8 * range.start)));
                page.written |= !matches!(piece, Request::Read);
                self.group.changed_memory |= changed != 0;
                if !tracked {
                    return;
                }
                let (history, by) = (&mut page.history, &self.wave.visibility);
                if !matches!(piece, Request::Write(_)) {
                    match history.read(offset, range.len(), visit.stamp, by) {
                        Some((store, Missing::Barrier)) if matches!(piece, Request::Read) => {
                            found.undefined |= byte_mask(range.len()) << (8 * range.start);
                            self.group.raced = Some([self.op, store.op]);
                        }
                        other => race = other.or(race),
                    }
                    if let (Some(observed), Some(released)) =
                        (&mut visit.observed, history.released.get(&offset))
                    {
                        observed.join(released);
                    }
                }
                if !matches!(piece, Request::Read) {
                    match history.write(offset, range.len(), changed, visit.stamp, by) {
                        Some((read, Missing::Barrier)) if !read.writes() => {
                            let (bytes, barriers) =
                                (at..at + range.len() as u64, self.wave.barriers_passed);
                            self.run.record_overtaking(&Overtaking {
                                bytes,
                                store: visit.stamp,
                                read,
                                barriers,
                            });
                        }
                        other => race = other.or(race),
                    }
                    // An atomic continues the releases before it, and a store ends them.
                    if matches!(piece, Request::Write(_)) && !history.released.is_empty() {
                        history.released.remove(&offset);
                    }
                    if let Some(released) = &visit.released {
                        history.released.entry(offset).or_default().join(released);
                    }
                }
            });
        }
        if let (Some(overtaken), Request::Read) = (&self.run.known_overtaken, request)
            && !visit.stamp.is_coherent()
            && let Some((store, bits)) = overtaken.find(
                visit.stamp,
                address..address + bytes as u64,
                self.wave.barriers_passed,
            )
        {
            found.undefined |= bits;
            self.group.raced = Some([self.op, store.op]);
        }
        if let Some(race) = race {
            self.report_race(race, request, &place);
        }
        found
    }

    #[cold]
    fn report_outside(
        &mut self,
        near: Option<&Allocation>,
        lane: usize,
        address: u64,
        bytes: usize,
        request: Request,
    ) {
        self.report(FindingKind::OutOfBounds, None, &|| {
            let place =
                near.map_or(format!("address {address:#x}, which is in no buffer"), |near| {
                    let offset = address.wrapping_sub(near.start) as i64;
                    format!(
                        "byte {offset} of `{}`, which has {} bytes",
                        near.buffer.name, near.buffer.bytes
                    )
                });
            format!("lane {lane} {} {bytes} bytes at {place}", request.verb())
        });
    }

    #[cold]
    fn report_race(
        &mut self,
        (earlier, missing): Race,
        request: Request,
        place: &dyn Fn() -> String,
    ) {
        let ([x, y, z], wave) = (self.run.workgroups[earlier.workgroup()], earlier.wave());
        let sharing = self.wave.visibility.sharing();
        self.report(FindingKind::GlobalRace, Some(earlier.op), &|| {
            let access = format!("this {} {}", request.verb(), place());
            let cause = match missing {
                Missing::Barrier => return format!("{access} in a race with wave {wave}; {}", sharing.mend()),
                Missing::Synchronisation => "no atomic orders the two",
                Missing::Release => "its store was not written back and waited for before the atomic that releases it",
                Missing::Acquire => "this workgroup has not waited for its atomic and then invalidated its caches",
            };
            format!("{access} in a race with workgroup {x},{y},{z}: {cause}")
        });
    }
}
