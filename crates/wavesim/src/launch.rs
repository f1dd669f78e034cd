//! Launching a kernel: its grid, its arguments and the order of its workgroups.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use gpu_arch::Product;
use isa::DescriptorField;

use crate::{
    Buffer, Finding, FindingKind, Kernel, Memory, Report, SimError, abi,
    checks::overtaken::{Overtaken, Overtaking},
    error::MAX_WORKGROUPS,
    kernel::Op,
    registers::Bits,
    schedule,
    stale::LeftOut,
};

/// The most scratch memory that a lane can have, and the most bytes of arguments.
const MAX_SEGMENT_BYTES: u64 = 1 << 17;

/// The scratch memory added for a kernel whose stack has no fixed size.
const DYNAMIC_STACK_BYTES: u32 = 1024;

/// The order in which workgroups run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// On all cores. One that waits for another is set aside until that one has run.
    #[default]
    Parallel,
    /// On one core, shuffled and with their instructions interleaved, as this seed decides.
    Seeded(u64),
    /// Shuffled by this seed, each to its end before the next starts, as on a GPU with room for only
    /// one. A workgroup that waits for a later one deadlocks.
    OneAtATime(u64),
}

/// Whether a gfx9 buffer access's scalar offset counts in its range check. Later targets count it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Soffset {
    /// It counts, as on gfx950 hardware.
    #[default]
    Checked,
    /// It does not, as the manuals say.
    Unchecked,
}

/// Watches the waves of one workgroup. Calls for one wave come in the order of execution.
pub trait Tracer {
    /// `wave` executes the instruction at `index` of [`Kernel::program`].
    fn step(&mut self, wave: usize, index: usize);

    /// That instruction accesses LDS in the lanes of `active`. A `ds_` instruction's `addresses` are
    /// those before its immediate offsets; a move between memory and LDS gives its final ones.
    fn lds(&mut self, wave: usize, addresses: &[u32], active: u64);

    /// That instruction moves `bytes` bytes at `addresses` for each lane that is `active` and in range.
    fn memory(&mut self, wave: usize, addresses: &[u64], active: u64, bytes: u32);

    /// That instruction moves a tile of `bytes` bytes to or from `lds_address`. Its `rows` are the
    /// parts that lie within the tensor.
    fn tile(
        &mut self,
        _wave: usize,
        _rows: &[std::ops::Range<u64>],
        _lds_address: u32,
        _bytes: u32,
    ) {
    }

    /// That instruction is scalar arithmetic or a branch, and is about to run on these VGPRs and SGPRs.
    /// Each SGPR is a value and its undefined bits. The timing model changes them to skip iterations
    /// of a loop.
    #[doc(hidden)]
    fn scalars(&mut self, _wave: usize, _sgprs: &mut [[u32; 2]], _vgprs: &mut [[u32; 64]]) {}
}

/// One launch of a kernel. By default all its workgroups run, in parallel, with every check on.
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(crate) kernel: &'a Kernel,
    pub(crate) grid: [u32; 3],
    pub(crate) arguments: &'a [u8],
    pub(crate) workgroup: [u32; 3],
    pub(crate) dynamic_lds: u32,
    pub(crate) chosen: Option<Vec<[u32; 3]>>,
    pub(crate) order: Order,
    pub(crate) soffset: Soffset,
    pub(crate) preload: bool,
    pub(crate) step_limit: u64,
    pub(crate) checks: bool,
    pub(crate) matrix_arithmetic: bool,
    /// Present in a run that is only timed.
    pub(crate) left_out: Option<Arc<LeftOut>>,
    /// Whether LDS starts as zeros, and takes no tiles.
    pub(crate) blank_lds: bool,
    pub(crate) gpu: &'static Product,
    /// Only this many waves of each workgroup run, which is enough to sample one for timing.
    pub(crate) most_waves: usize,
}

impl<'a> Launch<'a> {
    /// The instructions that a wave may execute, unless [`Self::step_limit`] says otherwise.
    pub const DEFAULT_STEP_LIMIT: u64 = 20_000_000;

    /// A launch of `grid` workgroups with these argument bytes. Hidden arguments are filled in.
    pub fn new(kernel: &'a Kernel, grid: [u32; 3], arguments: &'a [u8]) -> Self {
        let description = &kernel.description;
        Self {
            kernel,
            grid,
            arguments,
            workgroup: description.workgroup_size.unwrap_or([
                description.max_workgroup_threads,
                1,
                1,
            ]),
            dynamic_lds: 0,
            chosen: None,
            order: Order::default(),
            soffset: Soffset::default(),
            preload: true,
            step_limit: Self::DEFAULT_STEP_LIMIT,
            checks: true,
            matrix_arithmetic: true,
            gpu: kernel.program().target.product(),
            left_out: None,
            blank_lds: false,
            most_waves: usize::MAX,
        }
    }

    /// The kernel that it runs.
    pub fn kernel(&self) -> &'a Kernel {
        self.kernel
    }

    /// The threads of a workgroup, if not the kernel's fixed or largest size.
    pub fn workgroup(self, workgroup: [u32; 3]) -> Self {
        Self { workgroup, ..self }
    }

    /// Bytes of LDS beyond the kernel's own.
    pub fn dynamic_lds(self, bytes: u32) -> Self {
        Self { dynamic_lds: bytes, ..self }
    }

    /// Runs only these workgroups of the grid.
    pub fn only(self, workgroups: Vec<[u32; 3]>) -> Self {
        Self { chosen: Some(workgroups), ..self }
    }

    /// The order of the workgroups.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// How gfx9 range checks treat the scalar offset.
    pub fn soffset(self, soffset: Soffset) -> Self {
        Self { soffset, ..self }
    }

    /// Whether gfx9 firmware preloads arguments. If not, the kernel's own entry code loads them.
    pub fn preload(self, preload: bool) -> Self {
        Self { preload, ..self }
    }

    /// The most instructions that one wave may execute, up to 2³¹.
    pub fn step_limit(self, steps: u64) -> Self {
        Self { step_limit: steps.min(1 << 31), ..self }
    }

    /// Whether to look for faults. Without checks, only those that end the run are found.
    pub fn checks(self, checks: bool) -> Self {
        Self { checks, ..self }
    }

    /// Whether matrix instructions compute. If not they give zeros.
    pub fn matrix_arithmetic(self, matrix_arithmetic: bool) -> Self {
        Self { matrix_arithmetic, ..self }
    }

    /// The GPU that [`Self::time`] models, if not the one that the kernel's target names.
    pub fn gpu(self, gpu: &'static Product) -> Self {
        Self { gpu, ..self }
    }

    /// Runs the kernel on `memory`.
    pub fn run(&self, memory: &mut Memory) -> Result<Report, SimError> {
        let workgroups = match &self.chosen {
            Some(chosen) => chosen.clone(),
            None => self.whole_grid()?,
        };
        let (report, overtaken) =
            self.pass(memory, workgroups.clone(), None, &mut schedule::run)?;
        if overtaken.is_empty() {
            return Ok(report);
        }
        memory.undo_launch();
        Ok(self.pass(memory, workgroups, Some(overtaken), &mut schedule::run)?.0)
    }

    /// Runs one workgroup alone, showing `tracer` all that it does.
    pub fn trace(
        &self,
        memory: &mut Memory,
        workgroup: [u32; 3],
        tracer: &mut dyn Tracer,
    ) -> Result<Report, SimError> {
        self.execute(memory, vec![workgroup], &mut |run| {
            schedule::run_alone(run, 0, Some(&mut *tracer))
        })
    }

    pub(crate) fn threads(&self) -> u32 {
        self.workgroup.into_iter().fold(1, u32::saturating_mul)
    }

    pub(crate) fn lds_bytes(&self) -> u64 {
        u64::from(self.kernel.description.descriptor.lds_bytes()) + u64::from(self.dynamic_lds)
    }

    /// The scratch memory of each lane.
    pub(crate) fn scratch_bytes(&self) -> u32 {
        let descriptor = &self.kernel.description.descriptor;
        let stack = descriptor.get(DescriptorField::UsesDynamicStack) * DYNAMIC_STACK_BYTES;
        descriptor.get(DescriptorField::PrivateSegmentFixedSize).saturating_add(stack)
    }

    fn whole_grid(&self) -> Result<Vec<[u32; 3]>, SimError> {
        let [width, height, depth] = self.grid;
        let count = width.saturating_mul(height).saturating_mul(depth);
        if count as usize > MAX_WORKGROUPS {
            return Err(SimError::TooManyWorkgroups(self.grid));
        }
        Ok((0..count).map(|i| [i % width, i / width % height, i / width / height]).collect())
    }

    fn validate(&self, workgroups: &[[u32; 3]]) -> Result<(), SimError> {
        let description = &self.kernel.description;
        if self.preload && self.kernel.preloaded_entry.is_none() {
            return Err(SimError::NoPreloadedEntry);
        }
        let most = description.max_workgroup_threads.min(1024);
        let fixed = description.workgroup_size.filter(|fixed| *fixed != self.workgroup);
        if fixed.is_some() || !(1..=most).contains(&self.threads()) {
            let allowed =
                fixed.map_or(format!("1 to {most} threads"), |fixed| format!("exactly {fixed:?}"));
            return Err(SimError::WorkgroupSize { given: self.workgroup, allowed });
        }
        let limit = description.descriptor.target().limits().lds_bytes;
        if self.lds_bytes() > limit.into() {
            return Err(SimError::TooMuchLds { needed: self.lds_bytes(), limit });
        }
        let segments = [
            ("scratch memory per lane", self.scratch_bytes()),
            ("arguments", description.descriptor.kernarg_bytes()),
        ];
        if let Some((what, needed)) =
            segments.into_iter().find(|(_, bytes)| u64::from(*bytes) > MAX_SEGMENT_BYTES)
        {
            return Err(SimError::SegmentTooLarge {
                what,
                needed: needed.into(),
                limit: MAX_SEGMENT_BYTES,
            });
        }
        match workgroups.iter().find(|id| (0..3).any(|axis| id[axis] >= self.grid[axis])) {
            Some(&workgroup) => Err(SimError::OutsideGrid { workgroup, grid: self.grid }),
            None if workgroups.len() > MAX_WORKGROUPS => {
                Err(SimError::TooManyWorkgroups(self.grid))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn execute(
        &self,
        memory: &mut Memory,
        workgroups: Vec<[u32; 3]>,
        schedule: &mut dyn FnMut(&Run) -> Result<(), SimError>,
    ) -> Result<Report, SimError> {
        Ok(self.pass(memory, workgroups, None, schedule)?.0)
    }

    /// One run of the launch, and the reads that it found overtaken. `known` has an earlier run's.
    fn pass(
        &self,
        memory: &mut Memory,
        workgroups: Vec<[u32; 3]>,
        known: Option<Overtaken>,
        schedule: &mut dyn FnMut(&Run) -> Result<(), SimError>,
    ) -> Result<(Report, Overtaken), SimError> {
        self.validate(&workgroups)?;
        memory.begin_launch();
        let (image, given) = (&self.kernel.image, memory.buffers());
        let data = Buffer::new("the kernel's own code and data", image.len() as u64);
        let image_address = memory.allocate(data.scratch())?;
        memory.write(image_address, &image.at(image_address))?;
        let buffer =
            Buffer::new("the dispatch packet and arguments", abi::segment_bytes(self) as u64);
        let segment_address = memory.allocate(buffer.read_only())?;
        let segment = abi::segment(self, segment_address);
        memory.write(segment_address, &segment)?;
        let run = Run {
            launch: self,
            kernel: self.kernel,
            memory,
            workgroups,
            segment,
            segment_address,
            image_address,
            known_overtaken: known,
            overtaken: Mutex::default(),
            findings: Mutex::default(),
            instructions: AtomicU64::new(0),
            reached: self.kernel.program().instructions.iter().map(|_| false.into()).collect(),
            stopped: AtomicBool::new(false),
        };
        let outcome = schedule(&run);
        let findings = run.findings.into_inner().unwrap_or_else(PoisonError::into_inner);
        let report = Report {
            findings: findings.into_values().collect(),
            instructions: run.instructions.into_inner(),
            reached: run.reached.into_iter().map(AtomicBool::into_inner).collect(),
        };
        let overtaken = run.overtaken.into_inner().unwrap_or_else(PoisonError::into_inner);
        memory.end_launch(given);
        outcome.map(|()| (report, overtaken))
    }
}

/// A launch under way.
pub(crate) struct Run<'a> {
    pub launch: &'a Launch<'a>,
    pub kernel: &'a Kernel,
    pub memory: &'a Memory,
    pub workgroups: Vec<[u32; 3]>,
    /// The dispatch packet, queue and arguments.
    pub segment: Vec<u8>,
    pub segment_address: u64,
    pub image_address: u64,
    /// Present in a second run: the reads that the first found overtaken.
    pub known_overtaken: Option<Overtaken>,
    overtaken: Mutex<Overtaken>,
    /// One finding of each rule for each instruction.
    findings: Mutex<BTreeMap<(usize, FindingKind, String), Finding>>,
    instructions: AtomicU64,
    reached: Vec<AtomicBool>,
    stopped: AtomicBool,
}

impl Run<'_> {
    pub(crate) fn record(&self, finding: Finding) {
        let mut findings = self.findings.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (finding.at.index, finding.kind, finding.rule.clone());
        // The lowest workgroup's account is kept, so that the report does not depend on the threads.
        match findings.get(&key) {
            Some(known) if known.workgroup <= finding.workgroup => {}
            _ => drop(findings.insert(key, finding)),
        }
    }

    pub(crate) fn record_overtaking(&self, overtaking: &Overtaking) {
        self.overtaken.lock().unwrap_or_else(PoisonError::into_inner).insert(overtaking);
    }

    /// What the program counter holds once `op` has been fetched.
    pub(crate) fn address_after(&self, op: &Op) -> Bits {
        let offset = self.kernel.layout.as_ref().map(|layout| layout.offset(op.index as usize + 1));
        Bits::known(self.image_address + offset.unwrap_or(0))
    }

    /// Reading first keeps the threads from writing to one cache line at every step.
    #[inline]
    pub(crate) fn reach(&self, op: &Op) {
        if let Some(reached) =
            self.reached.get(op.index as usize).filter(|flag| !flag.load(Relaxed))
        {
            reached.store(true, Relaxed);
        }
    }

    pub(crate) fn count(&self, instructions: u64) {
        self.instructions.fetch_add(instructions, Relaxed);
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }
}
