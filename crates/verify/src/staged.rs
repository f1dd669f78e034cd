//! Puts a trial's buffers on a machine before the launch, and checks them after it.
//!
//! A *trial* is one set of inputs with its expected outputs. Bytes that the kernel must not read,
//! or has yet to write, hold *poison*, which is NaN in the float types.

use std::{
    hash::{DefaultHasher, Hasher},
    ops::Range,
};

use isa::{ArgValue, ArgValues, PackedLaunch, ScratchPolicy};
use kernels::{Output, TensorLayout, Trial};

use crate::{
    Error, Run, Subject,
    machine::{Machine, Usage},
};

/// The trial's scalar arguments, without those that the kernel does not declare, such as an unused
/// beta.
pub(crate) fn declared_scalars(kernel: &Subject<'_>, trial: &Trial) -> ArgValues {
    let declared = trial.scalars.iter().filter(|(name, _)| declares(kernel, name));
    declared.fold(ArgValues::new(), |values, (name, value)| values.with(name, value))
}

fn declares(kernel: &Subject<'_>, name: &str) -> bool {
    kernel
        .description
        .launch
        .iter()
        .flat_map(|rule| &rule.parameters)
        .any(|parameter| parameter.name == name)
}

/// A trial that is ready to launch.
pub(crate) struct Staged<'a> {
    /// The launches, in order. They share their workspaces.
    pub(crate) launches: Vec<PackedLaunch>,
    values: ArgValues,
    outputs: Vec<StagedOutput<'a>>,
    /// Every workgroup runs, so every element must be stored.
    whole: bool,
}

struct StagedOutput<'a> {
    output: &'a Output,
    address: u64,
}

impl<'a> Staged<'a> {
    pub(crate) fn new(
        machine: &mut dyn Machine,
        kernel: &Subject<'_>,
        trial: &'a Trial,
        whole: bool,
    ) -> Result<Self, Error> {
        let (mut values, mut outputs) = (declared_scalars(kernel, trial), Vec::new());
        for output @ Output { name, layout, .. } in trial.outputs() {
            if whole {
                layout.check_footprint(name)?;
            }
            let address = machine.reserve(name, layout.bytes(), layout.poison(), Usage::Output)?;
            values.set(name, ArgValue::Pointer(address));
            outputs.push(StagedOutput { output, address });
        }
        for input in trial.inputs.iter().filter(|input| declares(kernel, &input.name)) {
            let (name, layout) = (&input.name, &input.layout);
            let sharer = outputs.iter().find(|staged| staged.output.shares.as_ref() == Some(name));
            let address = match sharer {
                Some(_) if input.is_read() && !whole => {
                    return Err(Error::unsupported(
                        "an output in an input's buffer needs every workgroup to run",
                    ));
                }
                Some(staged) => staged.address,
                None => machine.reserve(name, layout.bytes(), layout.poison(), Usage::Input)?,
            };
            input.write_lines(|offset, bytes| machine.write(address + offset, bytes))?;
            values.set(name, ArgValue::Pointer(address));
        }
        let (mut launches, single) = (Vec::new(), [ArgValues::new()]);
        // If only some workgroups run, use a single launch, since a second would need the results
        // of all.
        for own in if whole { &trial.launches[..] } else { &single } {
            own.iter().for_each(|(name, value)| values.set(name, value));
            launches.push(machine.pack(kernel.description, &mut values)?);
        }
        for workspace in launches[0].workspaces.iter().filter(|_| whole) {
            TensorLayout::check_bytes(&workspace.parameter, workspace.bytes)?;
        }
        Ok(Self { launches, values, outputs, whole })
    }

    /// Compares the outputs with the reference, and records any faults in `run`. Returns a hash of
    /// the outputs, with which to compare two runs.
    pub(crate) fn check_outputs(&self, machine: &dyn Machine, run: &mut Run) -> Result<u64, Error> {
        let mut digest = DefaultHasher::new();
        for &StagedOutput { output, address } in &self.outputs {
            let layout = &output.layout;
            if self.whole && layout.elements() > 0 {
                let mut bytes = vec![0; layout.line_bytes()];
                for [line, batch] in layout.lines() {
                    machine.read(address + layout.line_offset([line, batch]), &mut bytes)?;
                    digest.write(&bytes);
                    for element in 0..layout.shape[0] as usize {
                        let got = layout.decode(&bytes, element);
                        compare(output, [element, line, batch], got, run);
                    }
                }
            }
            for range in machine.touched(address, layout.bytes()) {
                let (start, bytes) = read_range(machine, address, range)?;
                self.check_written_bytes(output, start, &bytes, run);
            }
        }
        if self.whole {
            self.check_workspaces(machine, run)?;
        } else if run.elements == 0 && run.passed() && !self.launches[0].workspaces.is_empty() {
            return Err(Error::unsupported(
                "the chosen workgroups stored no output, so there is nothing to check. In this kernel, several may share a result, which the last of them stores; name all of those",
            ));
        } else if run.elements == 0 {
            run.fault(|| "the chosen workgroups stored nothing".to_owned());
        }
        Ok(digest.finish())
    }

    /// Checks the bytes that are no longer poison. None may be padding. If only some workgroups
    /// ran, the elements that they stored are compared here too.
    fn check_written_bytes(&self, output: &Output, start: u64, bytes: &[u8], run: &mut Run) {
        let Output { name, layout, .. } = output;
        let (poison, width) = (layout.poison(), layout.data_type.bits().div_ceil(8) as usize);
        let mut at = 0;
        while let Some(skipped) =
            bytes.get(at..).and_then(|rest| rest.iter().position(|&byte| byte != poison))
        {
            at = (at + skipped) / width * width;
            let offset = start + at as u64;
            match layout.element_at(offset) {
                None => run.fault(|| format!("padding at byte {offset} of {name} was overwritten")),
                Some([_, line, batch]) if self.whole => {
                    at = (layout.line_offset([line, batch]) + layout.line_bytes() as u64 - start)
                        as usize;
                    continue;
                }
                Some(index) => compare(output, index, layout.decode(&bytes[at..], 0), run),
            }
            at += width;
        }
    }

    fn check_workspaces(&self, machine: &dyn Machine, run: &mut Run) -> Result<(), Error> {
        for workspace in self.launches[0]
            .workspaces
            .iter()
            .filter(|size| size.policy == ScratchPolicy::ZeroedBeforeAndAfter)
        {
            let Some(ArgValue::Pointer(address)) = self.values.get(&workspace.parameter) else {
                continue;
            };
            for range in machine.touched(address, workspace.bytes) {
                let (start, bytes) = read_range(machine, address, range)?;
                if let Some(at) = bytes.iter().position(|&byte| byte != 0) {
                    run.fault(|| {
                        format!(
                            "byte {} of {} was not left zero",
                            start + at as u64,
                            workspace.parameter
                        )
                    });
                }
            }
        }
        Ok(())
    }
}

fn compare(output: &Output, index: [usize; 3], got: f64, run: &mut Run) {
    let expected = output.expected(index);
    let want = output.stored(expected.value);
    let allowed = match expected.error {
        0.0 => 0.0,
        error => (output.stored(expected.value + error) - want)
            .max(want - output.stored(expected.value - error)),
    };
    run.elements += 1;
    run.tolerance = run.tolerance.max(allowed);
    run.largest_error = run.largest_error.max((got - want).abs());
    if got != want && !output.accepts(expected, got) {
        run.fault(|| {
            let place =
                [0, 1, 2].map(|axis| format!("{} {}", output.axes[axis], index[axis])).join(", ");
            let margin = if allowed > 0.0 { format!(" ± {allowed:.1e}") } else { String::new() };
            format!("{}[{place}]: got {got}, want {want}{margin}", output.name)
        });
    }
}

fn read_range(
    machine: &dyn Machine,
    base: u64,
    range: Range<u64>,
) -> Result<(u64, Vec<u8>), Error> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    machine.read(base + range.start, &mut bytes).map(|()| (range.start, bytes))
}
