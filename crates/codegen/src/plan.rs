//! The way from a graph to a program: the passes, the emitter, and backing off when they run out.

use std::fmt;

use gpu_arch::{RegisterFile, Target};
use isa::Program;

use crate::{
    Context, Error, Mapping, Options, Resource, Result,
    emit::{Launch, emit},
    graph::Graph,
    tile::{
        Kernel, OpId, Pipeline, Uses,
        passes::{Backoff, Pass, Settings},
    },
};

const MAX_WAVES: u32 = 16;
const MAX_STAGES: u32 = 8;

/// How a [`Graph`] is to run on a target: its tile IR after the last pass.
///
/// It prints as that, for people and in a format that may change.
pub struct Plan<'g> {
    graph: &'g Graph,
    settings: Settings,
    kernel: Kernel,
}

/// A kernel as text, at one stage of its way. The formats are for people, and may change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// One of [`Listing::stages`].
    pub stage: &'static str,
    /// The kernel after that stage.
    pub text: String,
}

impl Listing {
    /// The name of every stage, in order: the graph, the tile IR after each pass, the instructions
    /// over virtual registers, and the program.
    pub fn stages() -> impl Iterator<Item = &'static str> {
        ["graph"]
            .into_iter()
            .chain(Pass::ALL.iter().map(|pass| pass.name()))
            .chain(["instructions", "program"])
    }
}

impl Graph {
    /// The kernel as scheduled machine code. The same inputs always give the same program.
    pub fn generate(
        &self,
        target: impl Into<Target>,
        mapping: &Mapping,
        options: &Options,
    ) -> Result<Program> {
        self.plan(target, mapping)?.generate(options)
    }

    /// Decides how the graph is to run: the quick first half of [`Self::generate`].
    pub fn plan(&self, target: impl Into<Target>, mapping: &Mapping) -> Result<Plan<'_>> {
        if !(1..=MAX_WAVES).contains(&mapping.waves)
            || mapping.stages.is_some_and(|stages| !(1..=MAX_STAGES).contains(&stages))
        {
            return Err(Error::unsupported(format!(
                "use 1 to {MAX_WAVES} waves, and 1 to {MAX_STAGES} stages"
            )));
        }
        let target = target.into();
        let plan =
            |mapping, backoff| Plan::new(self, target, Settings { mapping, backoff }, |_, _| {});
        let error = match plan(*mapping, Backoff::Nothing) {
            Err(error @ Error::LimitExceeded { resource: Resource::Lds, .. }) => error,
            outcome => return outcome,
        };
        // A load straight into LDS may leave gaps between 6-bit elements, which registers would not.
        let may_detour =
            mapping.direct_to_lds.is_none() && self.values.iter().any(|value| value.ty.bits() == 6);
        let detour = || plan(mapping.with_direct_to_lds(Some(false)), Backoff::Nothing).ok();
        plan(*mapping, Backoff::Overlap).ok().or_else(|| may_detour.then(detour)?).ok_or(error)
    }
}

impl<'g> Plan<'g> {
    fn new(
        graph: &'g Graph,
        target: Target,
        settings: Settings,
        mut watch: impl FnMut(Pass, &Kernel),
    ) -> Result<Self> {
        let mut kernel = Kernel::from_graph(graph, target, settings.mapping.waves);
        for &pass in Pass::ALL {
            pass.run(&mut kernel, &settings)?;
            watch(pass, &kernel);
        }
        Ok(Self { graph, settings, kernel })
    }

    /// The kernel as scheduled machine code.
    pub fn generate(&self, options: &Options) -> Result<Program> {
        Ok(self.generate_backing_off(options)?.0)
    }

    /// The kernel at every stage of its way to the program that [`Self::generate`] gives.
    pub fn listings(&self, options: &Options) -> Result<Vec<Listing>> {
        let (program, settings) = self.generate_backing_off(options)?;
        let mut texts = vec![self.graph.to_string()];
        let plan = Self::new(self.graph, self.kernel.target, settings, |_, kernel| {
            texts.push(kernel.to_string())
        })?;
        texts.extend([plan.instructions(options)?.source_listing(), program.to_string()]);
        Ok(Listing::stages().zip(texts).map(|(stage, text)| Listing { stage, text }).collect())
    }

    /// For each pipelined loop, a line that says which resource bounds it, with an estimate of the
    /// cycles for which an iteration needs each.
    pub fn loop_bounds(&self) -> Vec<String> {
        self.pipelines(&Uses::new(&self.kernel))
            .into_iter()
            .map(|pipeline| pipeline.usage.to_string())
            .collect()
    }

    /// The mapping with its open choices filled in, which gives the same plan. A choice stays open if
    /// the graph has no use for it, or makes it differently in different places.
    pub fn resolved(&self) -> Mapping {
        fn agreed<T: PartialEq>(mut choices: impl Iterator<Item = T>) -> Option<T> {
            let first = choices.next()?;
            choices.all(|other| other == first).then_some(first)
        }
        let (kernel, uses) = (&self.kernel, Uses::new(&self.kernel));
        let pipelines = self.pipelines(&uses);
        let tilings = uses.ops().iter().filter_map(|&op| kernel[op].tiling());
        let instructions = tilings.clone().map(|tiling| tiling.instruction);
        let grids = tilings
            .map(|tiling| tiling.wave_grid)
            .filter(|[rows, columns]| rows * columns == kernel.waves);
        let is_direct = |pipeline: &&Pipeline| {
            pipeline
                .streams
                .iter()
                .any(|stream| kernel[stream.load].as_copy().is_some_and(|copy| copy.is_direct))
        };
        self.settings
            .mapping
            .with_wave_grid(agreed(grids))
            .with_instruction(agreed(instructions.map(|used| [used.m, used.n, used.k])))
            .with_stages(agreed(pipelines.iter().map(|pipeline| pipeline.stages())))
            .with_direct_to_lds(agreed(pipelines.iter().map(is_direct)))
    }

    fn pipelines(&self, uses: &Uses) -> Vec<&Pipeline> {
        let pipeline = |&op: &OpId| self.kernel[op].as_loop()?.pipeline.as_ref();
        uses.ops().iter().filter_map(pipeline).collect()
    }

    /// The program, and the settings with which it fitted.
    fn generate_backing_off(&self, options: &Options) -> Result<(Program, Settings)> {
        let attempt = |plan: &Self| Ok((plan.instructions(options)?.finish()?, plan.settings));
        let (mut outcome, mut previous) = (attempt(self), None::<Self>);
        for backoff in
            [Backoff::Brevity, Backoff::Arguments, Backoff::SpareRegisters, Backoff::Overlap]
        {
            let has_run_out = match outcome {
                Err(Error::LimitExceeded { resource, .. }) if backoff == Backoff::Brevity => {
                    resource == Resource::Registers(RegisterFile::Scalar)
                        && self.kernel.is_brief(&Uses::new(&self.kernel))
                }
                Err(Error::LimitExceeded { resource, .. }) if backoff == Backoff::Arguments => {
                    resource == Resource::Registers(RegisterFile::Scalar) && !options.lazy_arguments
                }
                Err(Error::LimitExceeded { resource, .. }) => {
                    matches!(
                        resource,
                        Resource::Registers(_) | Resource::Lds | Resource::KernelSize
                    )
                }
                _ => false,
            };
            if has_run_out && backoff > self.settings.backoff {
                let plan = Self::new(
                    self.graph,
                    self.kernel.target,
                    Settings { backoff, ..self.settings },
                    |_, _| {},
                )?;
                // Giving up what the kernel never had would only fail again.
                let is_same =
                    previous.is_some_and(|previous| previous.kernel.is_same(&plan.kernel));
                if !is_same || backoff == Backoff::Arguments {
                    outcome = attempt(&plan);
                }
                previous = Some(plan);
            }
        }
        outcome
    }

    fn instructions(&self, options: &Options) -> Result<Context> {
        let Graph { scratch, exprs, parameters, .. } = self.graph;
        let size = |bytes| exprs.at_launch(bytes, parameters).expect("the builder has checked it");
        let scratch = scratch.iter().map(|&(policy, bytes)| (policy, size(bytes))).collect();
        let mut options = options.clone();
        options.lazy_arguments |= self.settings.backoff >= Backoff::Arguments;
        emit(&self.kernel, Launch { rule: self.graph.launch_rule(), scratch }, options)
    }
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel.fmt(f)
    }
}

/// The tile IR `text` after `pass`, or only parsed and printed again without one. For tests.
pub fn run_pass(text: &str, pass: Option<&str>) -> Result<String> {
    let mut kernel: Kernel = text.parse()?;
    if let Some(pass) = pass.map(Pass::named).transpose()? {
        let settings = Settings { mapping: Mapping::new(kernel.waves), backoff: Backoff::Nothing };
        pass.run(&mut kernel, &settings)?;
        kernel.verify(pass)?;
    }
    Ok(kernel.to_string())
}
