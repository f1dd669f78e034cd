//! A generated kernel in all its forms.

use codegen::{Mapping, Options, graph::Graph};
use gpu_arch::Target;
use isa::{KernelDescription, LaunchRule, Program, Summary};
use kernels::{Settings, Spec};
use serde_json::json;
use verify::Subject;

use crate::Error;

/// Only in longer code can a branch need relays, which the assembly must then show too.
const BRANCH_REACH_BYTES: usize = 128 << 10;

/// A kernel that is ready to be saved, verified or launched.
#[derive(Clone, Debug)]
pub struct Kernel {
    spec: Option<Spec>,
    program: Program,
    code_object: Vec<u8>,
}

impl Kernel {
    /// Generates and encodes the kernel of `spec`. The same spec always gives the same bytes.
    pub fn generate(spec: impl Into<Spec>) -> Result<Self, Error> {
        let (spec, program) = spec.into().resolve_and_generate()?;
        tracing::info!(instructions = program.instructions.len(), "generated");
        Ok(Self { spec: Some(spec), ..Self::from_program(program)? })
    }

    /// As [`Self::generate`], for a search: a product's refusal is quick, as it suggests nothing, and
    /// its spec stays as it is given.
    pub fn try_generate(spec: Spec) -> Result<Self, Error> {
        let program = match &spec {
            Spec::Gemm(spec) => spec.try_generate()?,
            Spec::Moe(spec) => spec.try_generate()?,
            _ => return Self::generate(spec),
        };
        Ok(Self { spec: Some(spec), ..Self::from_program(program)? })
    }

    /// Generates and encodes the kernel of your own graph, on four waves.
    /// [`Self::verify_against`] checks it.
    pub fn from_graph(graph: &Graph, target: impl Into<Target>) -> Result<Self, Error> {
        Self::from_graph_with(graph, target, &Mapping::default(), &Options::default())
    }

    /// [`Self::from_graph`], with your choice of waves, instruction, scheduler and the like.
    pub fn from_graph_with(
        graph: &Graph,
        target: impl Into<Target>,
        mapping: &Mapping,
        options: &Options,
    ) -> Result<Self, Error> {
        Self::from_program(graph.generate(target, mapping, options)?)
    }

    /// Encodes a program with a kernel description, such as one built by hand.
    pub fn from_program(program: Program) -> Result<Self, Error> {
        // A fragment has no code object, so it is refused first.
        Subject::new(&program, &[])?;
        let code_object = code_object::write(&program)?;
        tracing::info!(bytes = code_object.len(), "encoded");
        let is_long = code_object.len() > BRANCH_REACH_BYTES;
        let relayed = if is_long { code_object::with_relays(&program)? } else { None };
        let program = relayed.unwrap_or(program);
        Ok(Self { spec: None, program, code_object })
    }

    /// A kernel that was read back from its files. `program` is what `code_object` holds.
    pub(crate) fn stored(spec: Spec, program: Program, code_object: Vec<u8>) -> Self {
        Self { spec: Some(spec), program, code_object }
    }

    /// The kernel whose [`Self::assembly`] and [`Self::manifest`] these are, without the comments.
    /// Nothing is generated.
    pub fn from_saved(assembly: &str, manifest: &str) -> Result<Self, Error> {
        #[derive(serde::Deserialize)]
        struct Manifest {
            spec: Option<serde::de::IgnoredAny>,
            launch: Option<LaunchRule>,
        }
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::unsupported(format!("the saved kernel is damaged: {cause}"))
        };
        let Manifest { spec, launch } =
            serde_json::from_str(manifest).map_err(|it| damaged(&it))?;
        let spec = spec.map(|_| Settings::parse(manifest)?.spec()).transpose()?;
        let programs = isa::parse(assembly).map_err(|it| damaged(&it))?.programs;
        let mut program = programs.into_iter().next().ok_or_else(|| damaged(&"it has no code"))?;
        if let Some(description) = &mut program.kernel {
            description.launch = launch;
        }
        if let Some(spec) = spec.as_ref().filter(|spec| spec.target() == program.target) {
            // Assembly does not name the product.
            program.target = spec.target();
        }
        Ok(Self { spec, ..Self::from_program(program)? })
    }

    /// This kernel's spec and launch rule with other code, such as its assembly after an edit.
    pub fn with_program(&self, mut program: Program) -> Result<Self, Error> {
        let ours = self.description();
        let fits = |theirs: &&mut KernelDescription| {
            theirs.arguments == ours.arguments && theirs.workgroup_size == ours.workgroup_size
        };
        let Some(theirs) =
            program.kernel.as_mut().filter(fits).filter(|_| program.target == self.program.target)
        else {
            return Err(Error::unsupported(
                "the code has another target, workgroup size or argument list than the spec's kernel",
            ));
        };
        theirs.launch.clone_from(&ours.launch);
        Ok(Self { spec: self.spec.clone(), ..Self::from_program(program)? })
    }

    /// What it was generated from, with the generator's choices filled in.
    pub fn spec(&self) -> Option<&Spec> {
        self.spec.as_ref()
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        let subject = Subject::new(&self.program, &self.code_object);
        subject.expect("checked when the kernel was made").with_spec(self.spec())
    }

    /// Its instructions.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Its name, arguments, descriptor and launch rule.
    pub fn description(&self) -> &KernelDescription {
        self.program.kernel.as_ref().expect("checked when the kernel was made")
    }

    /// A complete assembly file.
    pub fn assembly(&self) -> String {
        self.program.to_string()
    }

    /// An HSA code object that HIP can load.
    pub fn code_object(&self) -> &[u8] {
        &self.code_object
    }

    /// Its registers, LDS, occupancy and instruction mix.
    pub fn resources(&self) -> Summary {
        Summary::of(&self.program)
    }

    /// The text of `kernel.json`: spec, arguments, launch rule and resources.
    /// [`Settings::parse`] reads the spec back.
    pub fn manifest(&self) -> String {
        let description = self.description();
        let manifest = json!({
            "version": Settings::VERSION,
            "name": description.name,
            "target": self.program.target.to_string(),
            "spec": self.spec,
            "arguments": description.arguments,
            "kernarg_bytes": description.kernarg_bytes(),
            "workgroup": description.workgroup_size,
            "launch": null,
            "resources": self.resources(),
        });
        // The launch rule's expressions nest so deeply that indenting them would take megabytes.
        let launch = serde_json::to_string(&description.launch).expect("its keys are strings");
        let entry = |(key, value): (&String, &serde_json::Value)| match key.as_str() {
            "launch" => format!("  \"{key}\": {launch}"),
            _ => format!("  \"{key}\": {value:#}").replace('\n', "\n  "),
        };
        let entries: Vec<_> = manifest.as_object().into_iter().flatten().map(entry).collect();
        format!("{{\n{}\n}}\n", entries.join(",\n"))
    }
}
