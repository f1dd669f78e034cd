//! Running and timing a plan on the simulator.

#![allow(unsafe_code, reason = "arrays come as addresses from other languages")]

use std::{ops::Range, ptr, slice, sync::Arc};

use wavesmith::{
    MoeProblem, Spec,
    isa::{ArgValue, PackedLaunch},
    kernels::Primed,
    wavesim::{self, Launch, Memory, timing::Timing},
};

use crate::{
    Compiled, Element, Layout, Plan,
    error::{Result, require},
    plan::{Buffer, Operand, Step},
};

/// One launch in the timing model.
#[derive(Clone)]
#[non_exhaustive]
pub struct TimedLaunch {
    /// The kernel's name and the sizes of its problem.
    pub label: String,
    /// The kernel.
    pub kernel: Arc<Compiled>,
    /// Its simulated time.
    pub timing: Arc<Timing>,
}

/// The simulator's memory, with a buffer for all that a plan points to.
struct Machine<'a> {
    plan: &'a Plan,
    memory: Memory,
    /// The simulated address of each argument's first element, and of each temporary.
    arguments: Vec<u64>,
    temporaries: Vec<u64>,
}

impl<'a> Machine<'a> {
    /// Arrays that overlap on the host, where they are at `addresses`, share a buffer.
    fn new(plan: &'a Plan, addresses: &[u64]) -> Result<Self> {
        let span = |operand: &Operand| operand.layout.addresses(addresses[operand.position]);
        let mut operands: Vec<_> = plan.operands.iter().collect();
        operands.sort_by_key(|operand| span(operand).start);
        let mut groups: Vec<(Range<u64>, Vec<&Operand>)> = Vec::new();
        for operand in operands {
            match groups.last_mut() {
                Some((all, members)) if span(operand).start < all.end => {
                    all.end = all.end.max(span(operand).end);
                    members.push(operand);
                }
                _ => groups.push((span(operand), vec![operand])),
            }
        }

        let (mut memory, mut arguments) = (Memory::new(), vec![0; addresses.len()]);
        for (all, members) in groups {
            let names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
            let buffer = wavesim::Buffer::new(names.join(" and "), all.end - all.start);
            let is_written = members.iter().any(|member| member.is_written);
            let start = memory.allocate(if is_written { buffer } else { buffer.read_only() })?;
            for &Operand { position, .. } in members {
                arguments[position] = start + (addresses[position] - all.start);
            }
        }
        let temporary =
            |&bytes| memory.allocate(wavesim::Buffer::new("workspace", bytes).scratch());
        let temporaries = plan.temporaries.iter().map(temporary).collect::<Result<_, _>>()?;
        Ok(Self { plan, memory, arguments, temporaries })
    }

    /// Where the host's `run` of the argument at `position` is simulated.
    fn simulated(&self, addresses: &[u64], position: usize, run: &Range<u64>) -> u64 {
        self.arguments[position].wrapping_add(run.start.wrapping_sub(addresses[position]))
    }

    /// # Safety
    /// As for [`Plan::simulate`].
    unsafe fn upload(&mut self, addresses: &[u64]) -> Result<()> {
        let outputs = &self.plan.outputs;
        let is_new =
            |it: &Operand| outputs.iter().any(|o| o.position == it.position && o.new.is_some());
        for Operand { position, layout, .. } in self.plan.operands.iter().filter(|it| !is_new(it)) {
            layout.for_each_run(addresses[*position], |run| {
                let length = (run.end - run.start) as usize;
                // SAFETY: the caller vouches for the array's elements.
                let bytes = unsafe { slice::from_raw_parts(run.start as *const u8, length) };
                self.memory.write(self.simulated(addresses, *position, &run), bytes)
            })?;
        }
        Ok(())
    }

    /// Copies back only the elements themselves: another thread may be writing those between them.
    ///
    /// # Safety
    /// As for [`Plan::simulate`].
    unsafe fn download(&self, addresses: &[u64]) -> Result<()> {
        for Operand { position, layout, .. } in self.plan.operands.iter().filter(|it| it.is_written)
        {
            layout.for_each_run(addresses[*position], |run| {
                let length = (run.end - run.start) as usize;
                // SAFETY: the caller vouches for the array's elements.
                let bytes = unsafe { slice::from_raw_parts_mut(run.start as *mut u8, length) };
                self.memory.read(self.simulated(addresses, *position, &run), bytes)
            })?;
        }
        Ok(())
    }

    /// Each launch gets new zeros, as one that was only sampled has not put them back.
    fn pack(&mut self, step: &Step, primed: Option<Primed>) -> Result<PackedLaunch> {
        let zeros = wavesim::Buffer::new("zeroed workspace", self.plan.zeroed_bytes).scratch();
        let zeroed = self.memory.allocate(zeros)?;
        if let Some(primed) = primed {
            primed.write(|offset, bytes| self.memory.write(zeroed + offset, bytes))?;
        }
        Ok(step.pack(|buffer| match buffer {
            Buffer::Argument(position) => self.arguments[position],
            Buffer::Temporary(index) => self.temporaries[index],
            Buffer::Zeroed => zeroed,
        })?)
    }

    /// Built-in kernels are verified elsewhere, so only users' own pay for the simulator's checks.
    fn run(&mut self, step: &Step) -> Result<()> {
        let packed = self.pack(step, None)?;
        let launch = launch(step.kernel.decoded()?, &packed);
        let report = launch.checks(self.plan.is_custom).run(&mut self.memory)?;
        match report.findings {
            findings if findings.is_empty() => Ok(()),
            findings => Err(wavesmith::Error::Findings(findings).into()),
        }
    }

    fn time(&mut self, step: &Step) -> Result<TimedLaunch> {
        let (packed, gpu) = (self.pack(step, earlier_arrivals(step))?, self.plan.target.product());
        // A timing counts the instructions of the program, which the code object pads.
        let program = wavesim::Kernel::new(step.kernel.kernel().program())?;
        let launch = launch(&program, &packed).gpu(gpu);
        let timing = Arc::new(launch.time(&mut self.memory)?);
        Ok(TimedLaunch { label: step.label.clone(), kernel: step.kernel.clone(), timing })
    }
}

/// What a typical workgroup finds in its counters, if `step` adds up the results of experts.
fn earlier_arrivals(step: &Step) -> Option<Primed> {
    let Spec::Moe(spec) = step.kernel.kernel().spec()? else { return None };
    let size = |name| match step.values.get(name)? {
        ArgValue::Int(size) => u32::try_from(size).ok(),
        _ => None,
    };
    let sizes = [size("m")?, size("tokens")?, size("k")?];
    spec.earlier_arrivals(&MoeProblem::new(sizes, size("experts")?, size("top_k")?))
}

fn launch<'a>(code: &'a wavesim::Kernel, packed: &'a PackedLaunch) -> Launch<'a> {
    Launch::new(code, packed.grid, &packed.kernarg).workgroup(packed.workgroup)
}

/// The elements of an array of i32 or i64 in row-major order, cut to the range of an i32.
///
/// # Safety
/// The array is in the host's memory, with its first element at `address`.
unsafe fn integers(layout: &Layout, address: u64) -> Vec<i32> {
    let element = |mut number: i64| {
        let mut at = address;
        for (size, stride) in layout.shape.iter().zip(&layout.strides).rev() {
            at = at.wrapping_add_signed(number % size * stride * layout.element.bytes());
            number /= size;
        }
        // SAFETY: the caller vouches for each element.
        match layout.element {
            Element::I32 => unsafe { ptr::read_unaligned(at as *const i32) },
            Element::I64 => {
                let wide = unsafe { ptr::read_unaligned(at as *const i64) };
                wide.clamp(i32::MIN.into(), i32::MAX.into()) as i32
            }
            other => unreachable!("a table of {other} has been refused"),
        }
    };
    (0..layout.count()).map(element).collect()
}

impl Plan {
    /// Runs the launches on the simulator. After an error, the arrays are as they were.
    ///
    /// # Safety
    /// Each address is that of an array in the host's memory with the planned layout, and no other
    /// thread writes to one meanwhile.
    pub unsafe fn simulate(&self, addresses: &[u64]) -> Result<()> {
        require!(self.gpu.is_none(), Device, "the plan is for arrays on a GPU; launch it");
        if let Some(check) = &self.table_check {
            check(&|position| {
                let tables = self.operands.iter().filter(|operand| operand.position == position);
                // SAFETY: the caller vouches for the array.
                tables.flat_map(|it| unsafe { integers(&it.layout, addresses[position]) }).collect()
            })?;
        }
        let mut machine = Machine::new(self, addresses)?;
        // SAFETY: the caller vouches for the arrays.
        unsafe { machine.upload(addresses) }?;
        self.steps.iter().try_for_each(|step| machine.run(step))?;
        // SAFETY: likewise.
        unsafe { machine.download(addresses) }
    }

    /// The simulated time of each launch. It changes no array. Without `addresses`, or for arrays on a
    /// GPU, it takes every element to be zero.
    ///
    /// # Safety
    /// As for [`Self::simulate`], if the arrays are on the host.
    pub unsafe fn time(&self, addresses: Option<&[u64]>) -> Result<Vec<TimedLaunch>> {
        if let Some(known) = self.times.get() {
            return Ok(known.clone());
        }
        let data = addresses.filter(|_| self.gpu.is_none() && self.depends_on_data());
        let count = self.operands.iter().map(|operand| operand.position + 1).max().unwrap_or(0);
        let far_apart: Vec<_> = (1..=count as u64).map(|position| position << 48).collect();
        let mut machine = Machine::new(self, data.unwrap_or(&far_apart))?;
        if let Some(addresses) = data {
            // SAFETY: the caller vouches for the arrays.
            unsafe { machine.upload(addresses) }?;
        }
        let mut times = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            times.push(machine.time(step)?);
            // A copy may be that of a table, and experts may sort one.
            let is_table = match step.kernel.kernel().spec() {
                None => data.is_some(),
                Some(Spec::Moe(_)) => step.values.get("phase") == Some(ArgValue::Int(1)),
                Some(_) => false,
            };
            if is_table && index + 1 < self.steps.len() {
                machine.run(step)?;
            }
        }
        Ok(if self.depends_on_data() { times } else { self.times.get_or_init(|| times).clone() })
    }

    /// Whether a kernel's path may depend on what the arrays hold: on lengths, pages or routing.
    fn depends_on_data(&self) -> bool {
        let is_table = |it: &Operand| matches!(it.layout.element, Element::I32 | Element::I64);
        self.is_custom || self.operands.iter().any(|it| is_table(it) && !it.is_written)
    }
}
