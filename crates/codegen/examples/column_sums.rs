//! Builds a kernel instruction by instruction, prints it, and runs it in the simulator.
//!
//! Each work-item sums one column of a matrix. Pass a GPU's name to build for another target.

use codegen::{BufferAccess, Condition, Context, Options};
use gpu_arch::{RegisterFile, Target};
use isa::{ArgType, ArgValues, Program, operands};
use wavesim::{Buffer, Kernel, Launch, Memory};

const COLUMNS: u32 = 64;
const ROW_BYTES: u32 = 4 * COLUMNS;

fn build(target: Target) -> codegen::Result<Program> {
    let mut ctx = Context::for_target(target, "column_sums", Options::default());
    ctx.set_workgroup_size([COLUMNS, 1, 1]);
    let matrix = ctx.argument("matrix", ArgType::Pointer);
    let sums = ctx.argument("sums", ArgType::Pointer);
    let rows = ctx.argument("rows", ArgType::U32);

    let (column, offset) = (ctx.workitem_id(), ctx.register(RegisterFile::Vector, 1));
    ctx.op("v_lshlrev_b32", &operands![offset, 2, column]);
    let row = ctx.buffer_descriptor(matrix, ROW_BYTES);
    let sum = ctx.in_file(RegisterFile::Vector, 0.0);

    let (next_row, done) = (ctx.label("next_row"), ctx.label("done"));
    ctx.branch_if(Condition::Zero(rows.into()), done);
    ctx.place(next_row);
    let element = ctx.register(RegisterFile::Vector, 1);
    ctx.buffer_load(element, 4, BufferAccess::new(row).voffset(offset));
    // No wait, nop or register number is written here. The scheduler also moves the scalar work
    // up, to where the load is in flight.
    ctx.op("v_add_f32", &operands![sum, sum, element]);
    ctx.advance_buffer(row, ROW_BYTES);
    ctx.op("s_sub_u32", &operands![rows, rows, 1]);
    ctx.branch_if(Condition::NonZero(rows.into()), next_row);
    ctx.place(done);

    let output = ctx.buffer_descriptor(sums, ROW_BYTES);
    ctx.buffer_store(sum, 4, BufferAccess::new(output).voffset(offset));
    ctx.finish()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let target = std::env::args().nth(1).unwrap_or("gfx942".to_owned()).parse()?;
    let program = build(target)?;
    println!("{program}");

    let rows = 10;
    let elements: Vec<u8> = (0..rows * COLUMNS).flat_map(|i| (i as f32).to_le_bytes()).collect();
    let mut memory = Memory::new();
    let matrix = memory.allocate(Buffer::new("matrix", elements.len() as u64))?;
    let sums = memory.allocate(Buffer::new("sums", ROW_BYTES.into()))?;
    memory.write(matrix, &elements)?;

    let values = ArgValues::new()
        .with_pointer("matrix", matrix)
        .with_pointer("sums", sums)
        .with("rows", rows);
    let launch = program.kernel.as_ref().ok_or("no kernel")?.pack(&values)?;
    let report =
        Launch::new(&Kernel::new(&program)?, launch.grid, &launch.kernarg).run(&mut memory)?;

    let mut first = [0; 4];
    memory.read(sums, &mut first)?;
    let expected: u32 = (0..rows).map(|row| row * COLUMNS).sum();
    println!("simulated: column 0 sums to {} (expected {expected})", f32::from_le_bytes(first));
    println!("findings: {}", report.findings.len());
    Ok(())
}
