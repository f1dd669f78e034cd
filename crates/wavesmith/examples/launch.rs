//! Multiplies a row by a column on a GPU.

#![allow(unsafe_code, reason = "launching is unsafe")]

use wavesmith::{ArgValues, DataType, Device, Error, GemmSpec, Hip, Kernel, kernels::Split};

fn main() -> Result<(), Error> {
    println!("{}", dot(&Hip::load()?.default_device()?, &[1, 2, 3], &[4, 5, 6])?);
    Ok(())
}

pub(crate) fn dot(gpu: &Device, a: &[i8], b: &[i8]) -> Result<i32, Error> {
    let spec = GemmSpec::new(gpu.target()?, DataType::I8).with_split(Split::SplitK(2));
    let gemm = Kernel::generate(spec)?.load(gpu)?;

    let k = a.len().min(b.len()) as u64;
    let upload = |values: &[i8]| gpu.upload(&values.iter().map(|&x| x as u8).collect::<Vec<_>>());
    let mut values = ArgValues::new().with("m", 1).with("n", 1).with("k", k);
    let mut buffers = vec![("a".to_owned(), upload(a)?), ("b".to_owned(), upload(b)?)];
    // Only split-K and Stream-K kernels have workspaces.
    for workspace in gemm.workspace_sizes(&values)? {
        buffers.push((workspace.parameter, gpu.allocate(workspace.bytes, 0)?));
    }
    for (name, buffer) in &buffers {
        values = values.with_pointer(name, buffer.address());
    }

    let (d, mut sum) = (gpu.allocate(4, 0)?, [0; 4]);
    // SAFETY: the buffers have the sizes given, and outlive the copy that waits for the launch.
    unsafe { gemm.launch(&gpu.default_stream(), &values.with_pointer("d", d.address()))? };
    d.read(0, &mut sum)?;
    Ok(i32::from_le_bytes(sum))
}
