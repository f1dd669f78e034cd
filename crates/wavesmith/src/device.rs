//! Launching, verifying and timing kernels on a GPU.

#![allow(unsafe_code, reason = "launches cross into HIP")]

use std::{ops::Range, time::Duration};

use codegen::{Context, Options};
use hip_launch::{Buffer, Device, Function, Stream};
use isa::{ArgValues, KernelDescription, PackedLaunch, WorkspaceSize};
use kernels::{Data, Problem};

use crate::{
    Error, Kernel, Run, Verification,
    machine::{Machine, Usage},
    verify::{Staged, check_work},
};

/// Timing repeats a launch for about this long, but no more than this often.
const TIMING_SPAN: Duration = Duration::from_millis(250);
const MAX_TIMED_LAUNCHES: u32 = 200;

/// A context for building a kernel for `device`, instruction by instruction.
pub fn context_for(device: &Device, name: &str, options: Options) -> Result<Context, Error> {
    Ok(Context::for_target(device.target()?, name, options))
}

/// A kernel on a GPU, which any number of threads may launch at once.
///
/// ```no_run
/// use wavesmith::{ArgValues, DataType, GemmSpec, Hip, Kernel};
///
/// let gpu = Hip::load()?.default_device()?;
/// let gemm = Kernel::generate(GemmSpec::new(gpu.target()?, DataType::F32))?.load(&gpu)?;
/// let a = gpu.upload([1f32, 2.0].map(f32::to_le_bytes).as_flattened())?;
/// let b = gpu.upload([3f32, 4.0].map(f32::to_le_bytes).as_flattened())?;
/// let d = gpu.allocate(4, 0)?;
/// let values = ArgValues::new().with("m", 1).with("n", 1).with("k", 2)
///     .with_pointer("a", a.address()).with_pointer("b", b.address()).with_pointer("d", d.address());
/// // SAFETY: the buffers have the sizes given, and outlive the copy that waits for the launch.
/// unsafe { gemm.launch(&gpu.default_stream(), &values)? };
/// assert_eq!(d.download()?, 11f32.to_le_bytes());
/// # Ok::<(), wavesmith::Error>(())
/// ```
#[derive(Debug)]
pub struct LoadedKernel {
    function: Function,
    description: KernelDescription,
}

impl LoadedKernel {
    /// The workspaces that a launch with these values needs. Pointers may be left out.
    pub fn workspace_sizes(&self, values: &ArgValues) -> Result<Vec<WorkspaceSize>, Error> {
        let sizes = self.description.launch.as_ref().map(|rule| rule.workspace_sizes(values));
        Ok(sizes.transpose()?.unwrap_or_default())
    }

    /// Checks `values`, and queues one launch on `stream`. It neither allocates device memory nor
    /// waits.
    ///
    /// # Safety
    /// Each pointer in `values`, workspaces included, must lead to device memory as large as the
    /// sizes and strides imply. That memory and this kernel must live until the launch has ended.
    pub unsafe fn launch(&self, stream: &Stream, values: &ArgValues) -> Result<(), Error> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.launch_packed(stream, &self.description.pack(values)?) }
    }

    unsafe fn launch_packed(&self, stream: &Stream, packed: &PackedLaunch) -> Result<(), Error> {
        // SAFETY: as for `launch`.
        Ok(unsafe {
            self.function.launch(stream, packed.grid, packed.workgroup, 0, &packed.kernarg)
        }?)
    }
}

impl Kernel {
    /// Loads the code object on `device`.
    pub fn load(&self, device: &Device) -> Result<LoadedKernel, Error> {
        let (ours, theirs) = (self.program().target, device.target()?);
        if !ours.runs_on(theirs) {
            return Err(Error::unsupported(format!(
                "the kernel is for {ours}, but device {} is {theirs}; generate it for that target",
                device.index()
            )));
        }
        let description = self.description().clone();
        // SAFETY: the code object was written whole by `code_object::write`.
        let function = unsafe { device.load(self.code_object(), &description.name) }?;
        Ok(LoadedKernel { function, description })
    }

    /// Whether the CPU reference is quick enough for [`Self::verify`] and [`Self::verify_on`].
    pub fn can_verify(&self, problem: &Problem) -> bool {
        self.spec().is_some_and(|spec| check_work(spec, problem).is_ok())
    }

    /// [`Self::verify`] on a GPU: the same data and poison, without the simulator's checks. Sums of
    /// fp8 products may lose what the matrix unit is reported to lose.
    pub fn verify_on(
        &self,
        device: &Device,
        problem: impl Into<Problem>,
        seed: u64,
    ) -> Result<Verification, Error> {
        let (spec, problem) = (self.spec_for_reference()?, problem.into());
        check_work(spec, &problem)?;
        let (loaded, stream) = (self.load(device)?, device.create_stream()?);
        let mut runs = Vec::new();
        for (data, problem) in
            problem.data().into_iter().zip([problem.clone().padded(), problem.clone()])
        {
            let trial = spec.hardware_trial(&problem, data, seed)?;
            let mut memory = DeviceMemory { device, buffers: Vec::new() };
            let staged = Staged::new(&mut memory, self, &trial, true)?;
            // SAFETY: `staged` sized the buffers for its arguments, and they outlive the wait.
            unsafe { loaded.launch_packed(&stream, &staged.packed) }?;
            let mut run = Run::new(&problem, data, "");
            match stream.synchronize() {
                Ok(()) => drop(staged.judge(&memory, &mut run)?),
                Err(fault) => run.fault(|| fault.to_string()),
            }
            runs.push(run);
            if !runs.iter().all(Run::passed) {
                break;
            }
        }
        Ok(Verification::new(&problem, runs))
    }

    /// The mean time of back-to-back launches on random data, after a warm-up, by HIP's events.
    pub fn time_on(
        &self,
        device: &Device,
        problem: impl Into<Problem>,
        seed: u64,
    ) -> Result<Duration, Error> {
        let trial = self.spec_for_reference()?.trial(&problem.into(), Data::Random, seed)?;
        let (loaded, stream) = (self.load(device)?, device.create_stream()?);
        let mut memory = DeviceMemory { device, buffers: Vec::new() };
        let staged = Staged::new(&mut memory, self, &trial, true)?;
        // SAFETY: `staged` sized the buffers for its arguments, and they outlive the waits.
        let launch = |_| unsafe { loaded.launch_packed(&stream, &staged.packed) };
        let time =
            |launches| stream.time(|| (0..launches).try_for_each(launch)).map(|all| all / launches);
        launch(0)?;
        let launches = TIMING_SPAN.div_duration_f64(time(1)?) as u32;
        let mean = time(launches.clamp(1, MAX_TIMED_LAUNCHES))?;
        stream.synchronize()?;
        Ok(mean)
    }
}

/// The buffers of one trial.
struct DeviceMemory<'a> {
    device: &'a Device,
    buffers: Vec<Buffer>,
}

impl DeviceMemory<'_> {
    /// The buffer that holds `address`, and the offset there.
    fn find(&self, address: u64) -> (&Buffer, u64) {
        let below = self.buffers.iter().filter(|buffer| buffer.address() <= address);
        let buffer =
            below.max_by_key(|buffer| buffer.address()).expect("addresses come from `reserve`");
        (buffer, address - buffer.address())
    }
}

impl Machine for DeviceMemory<'_> {
    fn reserve(&mut self, _: &str, bytes: u64, fill: u8, _: Usage) -> Result<u64, Error> {
        Ok(self.buffers.push_mut(self.device.allocate(bytes, fill)?).address())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        let (buffer, offset) = self.find(address);
        Ok(buffer.write(offset, bytes)?)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let (buffer, offset) = self.find(address);
        Ok(buffer.read(offset, bytes)?)
    }

    /// A GPU keeps no record, so all of it, in pieces that are cheap to copy.
    fn touched(&self, _: u64, bytes: u64) -> Vec<Range<u64>> {
        const PIECE: u64 = 1 << 24;
        (0..bytes.div_ceil(PIECE))
            .map(|index| index * PIECE..bytes.min((index + 1) * PIECE))
            .collect()
    }
}
