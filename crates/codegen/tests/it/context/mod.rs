//! `Context`, its services and its schedulers, judged by running their kernels in the simulator.

mod random_programs;
mod refusals;
mod scheduling;
mod services;
mod streams;

use codegen::{BufferAccess, Context, Options};
use gpu_arch::{Generation, RegisterFile::Vector, Target};
use isa::{ArgType, ArgValues, Program, VirtualRegister, operands};
use wavesim::{Buffer, Kernel, Launch, Memory};

const INPUT_DWORDS: u32 = 4096;
const MAX_RESULTS: u32 = 256;
const INPUT: u32 = 0;
const OUTPUT: u32 = 1;

/// The dword at `index` of every kernel's input.
fn input(index: u32) -> u32 {
    (index + 1).wrapping_mul(0x9e37_79b9)
}

/// A kernel that reads one buffer, and reports a list of dwords for each work-item in another.
struct Rig {
    ctx: Context,
    threads: u32,
    thread: VirtualRegister,
    /// Four times the work-item's number.
    dword_offset: VirtualRegister,
    input: VirtualRegister,
    output: VirtualRegister,
    results: u32,
}

impl Rig {
    fn new(target: impl Into<Target>, options: Options) -> Self {
        Self::with_size(target, options, [128, 1, 1])
    }

    fn with_size(target: impl Into<Target>, options: Options, size: [u32; 3]) -> Self {
        let mut ctx = Context::for_target(target, "rig", options);
        ctx.set_workgroup_size(size);
        let threads = size.iter().product();
        let [input, output] =
            [("input", INPUT_DWORDS), ("output", MAX_RESULTS * threads)].map(|(name, dwords)| {
                let base = ctx.argument(name, ArgType::Pointer);
                ctx.buffer_descriptor(base, 4 * dwords)
            });
        let (thread, dword_offset) = (ctx.workitem_id(), ctx.register(Vector, 1));
        ctx.op("v_lshlrev_b32", &operands![dword_offset, 2, thread]);
        Self { ctx, threads, thread, dword_offset, input, output, results: 0 }
    }

    /// Each work-item's own dword of the input.
    fn input_at(&self) -> BufferAccess {
        BufferAccess::new(self.input).voffset(self.dword_offset).memory(INPUT)
    }

    /// The place of the next result.
    fn next_result(&mut self) -> BufferAccess {
        self.results += 1;
        let offset = 4 * self.threads * (self.results - 1);
        BufferAccess::new(self.output).voffset(self.dword_offset).offset(offset).memory(OUTPUT)
    }

    /// Appends each register of `value` to the results.
    fn report(&mut self, value: VirtualRegister) {
        for dword in 0..value.count() {
            let data = self.ctx.in_file(Vector, value.part(dword, 1));
            let at = self.next_result();
            self.ctx.buffer_store(data, 4, at);
        }
    }

    fn vector_add(&self) -> &'static str {
        if self.ctx.target().generation() == Generation::Gfx9 {
            "v_add_u32"
        } else {
            "v_add_nc_u32"
        }
    }

    /// Runs it, and compares each work-item's results with `expected` of its number.
    fn check(self, arguments: ArgValues, expected: impl Fn(u32) -> Vec<u32>) -> Program {
        let (threads, results) = (self.threads, self.results);
        let program = self.ctx.finish().unwrap();
        let output = run(&program, arguments, results * threads)
            .unwrap_or_else(|fault| panic!("{fault}\n{program}"));
        for thread in 0..threads {
            let got: Vec<_> =
                (0..results).map(|i| output[(i * threads + thread) as usize]).collect();
            assert_eq!(got, expected(thread), "work-item {thread} of\n{program}");
        }
        program
    }
}

/// The output buffer after a run, or the first fault that the simulator finds.
fn run(program: &Program, arguments: ArgValues, output_dwords: u32) -> Result<Vec<u32>, String> {
    // The encoder refuses operands that the simulator would put up with.
    code_object::encode(program).map_err(|error| error.to_string())?;
    let kernel = Kernel::new(program).unwrap();
    // Firmware may or may not preload arguments.
    let [first, second] = [true, false].map(|preload| {
        let mut memory = Memory::new();
        let [input_at, output_at] =
            [("input", INPUT_DWORDS), ("output", output_dwords)].map(|(name, dwords)| {
                memory.allocate(Buffer::new(name, 4 * u64::from(dwords))).unwrap()
            });
        let bytes: Vec<_> = (0..INPUT_DWORDS).flat_map(|i| input(i).to_le_bytes()).collect();
        memory.write(input_at, &bytes).unwrap();
        let arguments =
            arguments.clone().with_pointer("input", input_at).with_pointer("output", output_at);
        let packed = program.kernel.as_ref().unwrap().pack(&arguments).unwrap();
        let launch = Launch::new(&kernel, packed.grid, &packed.kernarg).preload(preload);
        let report = launch.run(&mut memory).map_err(|error| error.to_string())?;
        if let Some(finding) = report.findings.first() {
            return Err(format!("{finding:?}"));
        }
        let mut bytes = vec![0; 4 * output_dwords as usize];
        memory.read(output_at, &mut bytes).unwrap();
        Ok(bytes.as_chunks().0.iter().map(|&dword| u32::from_le_bytes(dword)).collect())
    });
    assert!(first == second || first.is_err(), "preloading changes the result");
    first
}

/// The mnemonics of a program's operations, in order.
fn mnemonics(program: &Program) -> Vec<&'static str> {
    program.instructions.iter().filter_map(|i| Some(i.opcode()?.mnemonic())).collect()
}
