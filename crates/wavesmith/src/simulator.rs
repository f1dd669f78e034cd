//! Launching kernels on the CPU.

use std::ops::Range;

use isa::{ArgValues, ScratchPolicy};
use wavesim::{Buffer, Launch, Memory};

use crate::{
    Error, Kernel,
    machine::{Machine, Usage},
};

/// A simulated GPU: buffers, and launches with every check on.
///
/// ```
/// use wavesmith::{ArgValues, DataType, GemmSpec, Kernel, Processor, Simulator};
///
/// let kernel = Kernel::generate(GemmSpec::new(Processor::Gfx942, DataType::F32).with_tile([64, 64, 16]))?;
/// let mut gpu = Simulator::new();
/// let a = gpu.upload([1f32, 2.0].map(f32::to_le_bytes).as_flattened())?;
/// let b = gpu.upload([3f32, 4.0].map(f32::to_le_bytes).as_flattened())?;
/// let d = gpu.allocate(4)?;
/// let sizes = ArgValues::new().with("m", 1).with("n", 1).with("k", 2);
/// gpu.launch(&kernel, &sizes.with_pointer("a", a).with_pointer("b", b).with_pointer("d", d))?;
/// assert_eq!(gpu.download(d, 4)?, 11f32.to_le_bytes());
/// # Ok::<(), wavesmith::Error>(())
/// ```
#[derive(Default)]
pub struct Simulator {
    pub(crate) memory: Memory,
}

impl Simulator {
    /// A GPU without buffers.
    pub fn new() -> Self {
        Self::default()
    }

    /// The address of a new buffer of zeros. Only the parts that are written take up memory.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Error> {
        self.reserve("buffer", bytes, 0, Usage::Output)
    }

    /// The address of a new buffer that holds `bytes`.
    pub fn upload(&mut self, bytes: &[u8]) -> Result<u64, Error> {
        let address = self.allocate(bytes.len() as u64)?;
        self.write(address, bytes).map(|()| address)
    }

    /// A copy of `bytes` bytes at `address`.
    pub fn download(&self, address: u64, bytes: usize) -> Result<Vec<u8>, Error> {
        let mut copy = vec![0; bytes];
        self.read(address, &mut copy).map(|()| copy)
    }

    /// Runs `kernel` to its end. Workspaces that `values` leaves out are supplied.
    pub fn launch(&mut self, kernel: &Kernel, values: &ArgValues) -> Result<(), Error> {
        let (code, packed) =
            (kernel.decoded()?, self.pack(kernel.description(), &mut values.clone())?);
        let launch = Launch::new(&code, packed.grid, &packed.kernarg).workgroup(packed.workgroup);
        let findings = launch.run(&mut self.memory)?.findings;
        if findings.is_empty() { Ok(()) } else { Err(Error::Findings(findings)) }
    }
}

impl Machine for Simulator {
    fn reserve(&mut self, name: &str, bytes: u64, fill: u8, usage: Usage) -> Result<u64, Error> {
        let buffer = Buffer::new(name, bytes).filled_with(&[fill]);
        Ok(self.memory.allocate(match usage {
            Usage::Input => buffer.read_only(),
            Usage::Output => buffer,
            Usage::Workspace(ScratchPolicy::ZeroedBeforeAndAfter) => buffer.scratch(),
            Usage::Workspace(_) => buffer.uninitialised(),
        })?)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        Ok(self.memory.write(address, bytes)?)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Error> {
        Ok(self.memory.read(address, bytes)?)
    }

    fn touched(&self, address: u64, _: u64) -> Vec<Range<u64>> {
        self.memory.written(address)
    }
}
