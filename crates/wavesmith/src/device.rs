//! Launching kernels on a GPU.

#![allow(unsafe_code, reason = "launches cross into HIP")]

use codegen::{Context, Options};
use hip_launch::{Device, Function, Stream};
use isa::{ArgValues, KernelDescription, WorkspaceSize};

use crate::{Error, Kernel};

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
        let packed = self.description.pack(values)?;
        // SAFETY: the caller vouches for the memory.
        Ok(unsafe {
            self.function.launch(stream, packed.grid, packed.workgroup, 0, &packed.kernarg)
        }?)
    }
}

impl Kernel {
    /// Loads the code object on `device`.
    pub fn load(&self, device: &Device) -> Result<LoadedKernel, Error> {
        Ok(LoadedKernel {
            function: self.subject().load(device)?,
            description: self.description().clone(),
        })
    }
}
