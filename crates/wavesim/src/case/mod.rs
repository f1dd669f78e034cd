//! Cases: a kernel with its launch, its inputs and what it should produce, as a folder of files.

mod arg;
mod prepared;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

pub use arg::CaseArg;
use gpu_arch::{NamedTarget, Target};
use isa::{Argument, ArgumentKind, Module, ParseError, ParseOptions, Program};
pub use prepared::{Comparison, Mismatch, Prepared};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

use crate::{Kernel, SimError};

const LAUNCH_FILE: &str = "launch.json";
const KERNEL_FILE: &str = "kernel.s";

/// The newest version of `launch.json`.
const VERSION: u32 = 1;
const NEWER: u32 = VERSION + 1;

const MAX_TEXT_BYTES: u64 = 64 << 20;
const MAX_BUFFER_BYTES: u64 = 1 << 30;

/// The size of each buffer in a drafted case.
const DRAFT_BUFFER_BYTES: u64 = 1 << 20;

/// Why a case could not be read or prepared.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CaseError {
    /// A file could not be read.
    #[error("cannot read {path}: {cause}")]
    Read {
        /// The file.
        path: PathBuf,
        /// The reason.
        cause: io::Error,
    },
    /// `launch.json` is not as the format requires.
    #[error("{LAUNCH_FILE}: {0}")]
    Launch(String),
    /// `kernel.s` does not parse.
    #[error("{KERNEL_FILE}: {0}")]
    Parse(Box<ParseError>),
    /// `kernel.s` lacks the kernel named.
    #[error("{KERNEL_FILE} has no kernel `{name}`; it has: {found}")]
    NoSuchKernel {
        /// The name asked for.
        name: String,
        /// The kernels that it has.
        found: String,
    },
    /// One entry of `args` does not suit the kernel or the files.
    #[error("{LAUNCH_FILE}: argument {position}: {problem}")]
    Argument {
        /// Its position, from zero.
        position: usize,
        /// What is wrong with it.
        problem: String,
    },
    /// The simulator refused the kernel or its buffers.
    #[error(transparent)]
    Simulator(#[from] SimError),
}

/// A kernel with a launch of it. Its serialised form is `launch.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Case {
    #[serde(default = "first_version")]
    version: u32,
    /// What it runs on.
    #[serde(deserialize_with = "target")]
    pub target: Target,
    /// The kernel's name.
    pub kernel: String,
    /// Workgroups along x, y and z.
    #[serde(deserialize_with = "sizes")]
    pub grid: [u32; 3],
    /// Threads in each workgroup, along x, y and z.
    #[serde(deserialize_with = "sizes")]
    pub workgroup: [u32; 3],
    /// LDS beyond the kernel's own.
    #[serde(default)]
    pub dynamic_lds_bytes: u32,
    /// One for each argument that is not hidden, in the metadata's order.
    #[serde(default)]
    pub args: Vec<CaseArg>,
    /// Symbols that are defined before the first line of `kernel.s`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub defsym: BTreeMap<String, i64>,
    /// Where `.include` looks after the case's own folder.
    #[serde(skip)]
    pub include_paths: Vec<PathBuf>,
    /// Ranges for the elements of outputs, by each output's file. They replace its tolerances.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bounds: BTreeMap<String, Bounds>,
    /// The text of `kernel.s`.
    #[serde(skip)]
    pub source: String,
    /// The contents of the files that the arguments name.
    #[serde(skip)]
    pub files: BTreeMap<String, Vec<u8>>,
    /// Where `.include` looks.
    #[serde(skip)]
    folder: Option<PathBuf>,
}

/// Two files like an output's own, which hold the least and the most that each element may be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    /// The file of least values.
    pub low: String,
    /// The file of greatest values.
    pub high: String,
}

fn first_version() -> u32 {
    1
}

/// A target, or an alias that is read as one.
fn target<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Target, D::Error> {
    let named: NamedTarget =
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)?;
    Ok(named.target)
}

/// One to three sizes, of which those left out are 1.
fn sizes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[u32; 3], D::Error> {
    let given = Vec::<u32>::deserialize(deserializer)?;
    if !(1..=3).contains(&given.len()) {
        return Err(D::Error::custom(format!(
            "{given:?} is no `grid` or `workgroup`: give one to three sizes, for x, y and z"
        )));
    }
    Ok(std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1)))
}

fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > limit {
        return Err(io::Error::other(format!("it is not a file of at most {} MiB", limit >> 20)));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_text(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read(path, MAX_TEXT_BYTES)?).0.into_owned())
}

impl Case {
    /// A case without arguments.
    pub fn new(
        kernel: impl Into<String>,
        target: Target,
        source: impl Into<String>,
        grid: [u32; 3],
        workgroup: [u32; 3],
    ) -> Self {
        Self {
            version: VERSION,
            target,
            kernel: kernel.into(),
            grid,
            workgroup,
            dynamic_lds_bytes: 0,
            args: Vec::new(),
            defsym: BTreeMap::new(),
            include_paths: Vec::new(),
            bounds: BTreeMap::new(),
            source: source.into(),
            files: BTreeMap::new(),
            folder: None,
        }
    }

    /// A first case for `program`, whose text is `source`: one workgroup, a zero-filled buffer for
    /// each pointer and zero for each value. `None` for a fragment.
    pub fn draft(program: &Program, source: impl Into<String>) -> Option<Self> {
        let kernel = program.kernel.as_ref()?;
        let workgroup =
            kernel.workgroup_size.unwrap_or([kernel.max_workgroup_threads.min(256), 1, 1]);
        let mut case = Self::new(&kernel.name, program.target, source, [1; 3], workgroup);
        let zero = |Argument { kind, size, .. }: &Argument| match (kind, *size as usize) {
            (ArgumentKind::GlobalBuffer, _) => CaseArg::Zeros(DRAFT_BUFFER_BYTES),
            (_, 1) => CaseArg::I8(0),
            (_, 2) => CaseArg::I16(0),
            (_, 4) => CaseArg::I32(0),
            (_, 8) => CaseArg::I64(0),
            (_, size) if size % 4 == 0 => {
                CaseArg::Struct(vec![CaseArg::I32(0); size.min(4096) / 4])
            }
            (_, size) => CaseArg::Struct(vec![CaseArg::I8(0); size.min(4096)]),
        };
        case.args =
            kernel.arguments.iter().filter(|argument| !argument.is_hidden()).map(zero).collect();
        Some(case)
    }

    /// Reads the case in `folder`, with every file that it names.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, CaseError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<u32>,
        }
        let folder = folder.as_ref();
        let unreadable = |name: &str| {
            let path = folder.join(name);
            |cause| CaseError::Read { path, cause }
        };
        let launch = read_text(&folder.join(LAUNCH_FILE)).map_err(unreadable(LAUNCH_FILE))?;
        if let Ok(Versioned { version: Some(version @ (0 | NEWER..)) }) =
            serde_json::from_str(&launch)
        {
            return Err(CaseError::Launch(format!(
                "version {version} is not one that this release reads, which is 1 to {VERSION}"
            )));
        }
        let mut case: Self = serde_json::from_str(&launch).map_err(|error| {
            let mend =
                "; it must be plain JSON, without comments, NaN or a comma after the last entry";
            CaseError::Launch(format!("{error}{}", if error.is_data() { "" } else { mend }))
        })?;
        case.source = read_text(&folder.join(KERNEL_FILE)).map_err(unreadable(KERNEL_FILE))?;
        let mut names = Vec::new();
        case.args.iter().for_each(|arg| arg.files(&mut names));
        names.extend(case.bounds.values().flat_map(|bounds| [&bounds.low, &bounds.high]));
        for name in names {
            if !case.files.contains_key(name) {
                case.files.insert(
                    name.clone(),
                    read(&folder.join(name), MAX_BUFFER_BYTES).map_err(unreadable(name))?,
                );
            }
        }
        case.folder = Some(folder.to_owned());
        Ok(case)
    }

    /// The names and contents of the files that make up its folder.
    pub fn to_files(&self) -> Vec<(String, Vec<u8>)> {
        // Only maps with keys other than strings can fail to serialise, and a case has none.
        let mut launch = serde_json::to_vec_pretty(self).unwrap_or_default();
        launch.push(b'\n');
        let texts = [
            (LAUNCH_FILE.to_owned(), launch),
            (KERNEL_FILE.to_owned(), self.source.clone().into_bytes()),
        ];
        texts.into_iter().chain(self.files.clone()).collect()
    }

    /// Parses its kernel.
    pub fn program(&self) -> Result<Program, CaseError> {
        self.program_in(&self.module()?).cloned()
    }

    fn module(&self) -> Result<Module, CaseError> {
        self.module_with(&read_text)
    }

    fn module_with(&self, read: &dyn Fn(&Path) -> io::Result<String>) -> Result<Module, CaseError> {
        let include = |name: &str| match &self.folder {
            Some(folder) => read(&folder.join(name)),
            None => Err(io::Error::other("the case was not loaded from a folder")),
        };
        let options = ParseOptions::new().target(self.target).loader(&include);
        let options = options.symbols(&self.defsym).include_paths(&self.include_paths);
        options.parse(&self.source).map_err(|error| CaseError::Parse(Box::new(error)))
    }

    fn program_in<'m>(&self, module: &'m Module) -> Result<&'m Program, CaseError> {
        module.kernel(&self.kernel).ok_or_else(|| {
            let found: Vec<_> = module.programs.iter().filter_map(Program::name).collect();
            let found = if found.is_empty() { "none".to_owned() } else { found.join(", ") };
            CaseError::NoSuchKernel { name: self.kernel.clone(), found }
        })
    }

    /// Parses and decodes its kernel, and fills its buffers.
    pub fn prepare(&self) -> Result<Prepared<'_>, CaseError> {
        let module = self.module()?;
        self.check_bounds()?;
        Prepared::new(self, Kernel::linked(self.program_in(&module)?, &module)?)
    }

    /// As [`Self::prepare`], with another program in place of its own.
    pub fn prepare_with(&self, program: &Program) -> Result<Prepared<'_>, CaseError> {
        self.check_bounds()?;
        Prepared::new(self, Kernel::new(program)?)
    }

    fn check_bounds(&self) -> Result<(), CaseError> {
        let length = |name: &String| self.files.get(name).map(Vec::len);
        for (output, Bounds { low, high }) in &self.bounds {
            if length(output).is_none() || [low, high].map(length) != [length(output); 2] {
                return Err(CaseError::Launch(format!(
                    "`bounds` needs `{output}` to be an output, and `{low}` and `{high}` to have its size"
                )));
            }
        }
        Ok(())
    }

    /// The files that a loaded case consists of, with those that its kernel includes.
    pub fn paths(&self) -> Vec<PathBuf> {
        let names =
            [LAUNCH_FILE, KERNEL_FILE].into_iter().chain(self.files.keys().map(String::as_str));
        let paths: Vec<_> =
            names.filter_map(|name| Some(self.folder.as_ref()?.join(name))).collect();
        let paths = std::cell::RefCell::new(paths);
        if self.source.to_ascii_lowercase().contains(".include") {
            // A mistake in the text is reported when the case is prepared.
            let _ = self.module_with(&|path| {
                read_text(path).inspect(|_| paths.borrow_mut().push(path.to_owned()))
            });
        }
        paths.into_inner()
    }
}
