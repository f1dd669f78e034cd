//! A trial's buffers on a machine: set up before the launch, and judged after it.

use std::{
    hash::{DefaultHasher, Hasher},
    ops::Range,
};

use isa::{ArgValue, ArgValues, PackedLaunch, ScratchPolicy};
use kernels::{Input, TensorLayout, Trial};

use crate::{
    Error, Run, Subject,
    machine::{Machine, Usage},
};

/// Memory that one tensor may fill, counting a page for each line that lies apart from the others.
const MAX_TENSOR_BYTES: u64 = 1 << 30;
const PAGE_BYTES: u64 = 1024;

/// The trial's scalars but for those that the kernel has no use for, such as an unused beta.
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

fn check_footprint(name: &str, layout: &TensorLayout) -> Result<(), Error> {
    let lines = layout.elements().checked_div(layout.shape[0].into()).unwrap_or(0);
    check_tensor_bytes(
        name,
        layout.bytes().min(lines.saturating_mul(layout.line_bytes() as u64 + PAGE_BYTES)),
    )
}

pub(crate) fn check_tensor_bytes(name: &str, bytes: u64) -> Result<(), Error> {
    if bytes > MAX_TENSOR_BYTES {
        let limit = MAX_TENSOR_BYTES >> 20;
        return Err(Error::unsupported(format!(
            "{name} would fill more than the limit of {limit} MiB; use a smaller size"
        )));
    }
    Ok(())
}

/// Writes an input's lines, leaving the poison between them.
fn upload(machine: &mut dyn Machine, address: u64, input: &Input) -> Result<(), Error> {
    let layout = &input.layout;
    if input.is_read() {
        check_footprint(&input.name, layout)?;
        let mut bytes = vec![layout.poison(); layout.line_bytes()];
        for line in layout.lines() {
            layout.encode(input.line(line).iter().copied(), &mut bytes);
            machine.write(address + layout.line_offset(line), &bytes)?;
        }
    }
    Ok(())
}

/// A trial that is ready to launch.
pub(crate) struct Staged<'a> {
    pub(crate) packed: PackedLaunch,
    trial: &'a Trial,
    values: ArgValues,
    output: u64,
    /// Every workgroup runs, so every element must be stored.
    whole: bool,
}

impl<'a> Staged<'a> {
    pub(crate) fn new(
        machine: &mut dyn Machine,
        kernel: &Subject<'_>,
        trial: &'a Trial,
        whole: bool,
    ) -> Result<Self, Error> {
        let (name, layout) = (&trial.output.name, &trial.output.layout);
        if whole {
            check_footprint(name, layout)?;
        } else if trial
            .inputs
            .iter()
            .any(|input| input.is_read() && trial.output.shares.as_ref() == Some(&input.name))
        {
            return Err(Error::unsupported(
                "an output in an input's buffer needs every workgroup to run",
            ));
        }
        let output = machine.reserve(name, layout.bytes(), layout.poison(), Usage::Output)?;
        let mut values = declared_scalars(kernel, trial).with_pointer(name, output);
        for input in trial.inputs.iter().filter(|input| declares(kernel, &input.name)) {
            let address = match &trial.output.shares {
                Some(shared) if *shared == input.name => output,
                _ => machine.reserve(
                    &input.name,
                    input.layout.bytes(),
                    input.layout.poison(),
                    Usage::Input,
                )?,
            };
            upload(machine, address, input)?;
            values.set(&input.name, ArgValue::Pointer(address));
        }
        let packed = machine.pack(kernel.description, &mut values)?;
        for workspace in packed.workspaces.iter().filter(|_| whole) {
            check_tensor_bytes(&workspace.parameter, workspace.bytes)?;
        }
        Ok(Self { packed, trial, values, output, whole })
    }

    /// Records the launch's faults in `run`, and gives a digest of the output.
    pub(crate) fn judge(&self, machine: &dyn Machine, run: &mut Run) -> Result<u64, Error> {
        let layout = &self.trial.output.layout;
        let mut digest = DefaultHasher::new();
        if self.whole {
            let mut bytes = vec![0; if layout.elements() == 0 { 0 } else { layout.line_bytes() }];
            for [line, batch] in layout.lines() {
                machine.read(self.output + layout.line_offset([line, batch]), &mut bytes)?;
                digest.write(&bytes);
                for element in 0..layout.shape[0] as usize {
                    self.compare([element, line, batch], layout.decode(&bytes, element), run);
                }
            }
            self.judge_workspaces(machine, run)?;
        }
        for range in machine.touched(self.output, layout.bytes()) {
            let (start, bytes) = read_range(machine, self.output, range)?;
            self.judge_touched(start, &bytes, run);
        }
        if !self.whole && run.elements == 0 {
            run.fault(|| "the chosen workgroups stored nothing".to_owned());
        }
        Ok(digest.finish())
    }

    /// Padding must still be poison. After a partial launch, whatever else is not must be right.
    fn judge_touched(&self, start: u64, bytes: &[u8], run: &mut Run) {
        let (name, layout) = (&self.trial.output.name, &self.trial.output.layout);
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
                Some(index) => self.compare(index, layout.decode(&bytes[at..], 0), run),
            }
            at += width;
        }
    }

    fn compare(&self, index: [usize; 3], got: f64, run: &mut Run) {
        let output = &self.trial.output;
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
                let place = [0, 1, 2]
                    .map(|axis| format!("{} {}", output.axes[axis], index[axis]))
                    .join(", ");
                let margin =
                    if allowed > 0.0 { format!(" ± {allowed:.1e}") } else { String::new() };
                format!("{}[{place}]: got {got}, want {want}{margin}", output.name)
            });
        }
    }

    fn judge_workspaces(&self, machine: &dyn Machine, run: &mut Run) -> Result<(), Error> {
        for workspace in self
            .packed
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

fn read_range(
    machine: &dyn Machine,
    base: u64,
    range: Range<u64>,
) -> Result<(u64, Vec<u8>), Error> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    machine.read(base + range.start, &mut bytes).map(|()| (range.start, bytes))
}
