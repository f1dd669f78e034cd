//! Kernels, libraries of them, and their timed launches.

use std::{path::PathBuf, sync::Arc};

use ops::Compiled;
use pyo3::prelude::*;
use serde_json::json;
use wavesmith::{GemmProblem, Settings, graph::Graph};

use crate::{
    command::{Printed, printed},
    errors::{Result, guard, input_error},
    threads::detached,
};

#[pyclass(frozen, module = "wavesmith._native")]
pub(crate) struct Kernel(pub(crate) Arc<Compiled>);

impl Kernel {
    fn new(kernel: wavesmith::Kernel, graph: Option<Graph>) -> Self {
        Self(Arc::new(Compiled::new(kernel, graph)))
    }

    pub(crate) fn of_graph(graph: Graph, settings: &str) -> Result<Self> {
        Ok(Self::new(wavesmith::Kernel::from_graph_and_settings(&graph, settings)?, Some(graph)))
    }
}

#[pymethods]
impl Kernel {
    /// `spec` is the text of a spec file, and `keys` a JSON object that overrides it. `kind` is the
    /// `kernel` among those keys, if any.
    #[staticmethod]
    fn generate(
        py: Python<'_>,
        kind: Option<&str>,
        spec: &str,
        keys: Option<&str>,
    ) -> PyResult<Self> {
        detached(py, || {
            let mut settings = kind.map_or_else(|| Settings::parse(spec), Settings::new)?;
            kind.map(|_| spec).into_iter().chain(keys).try_for_each(|text| settings.read(text))?;
            Ok(Self::new(wavesmith::Kernel::generate(settings.spec()?)?, None))
        })
    }

    #[staticmethod]
    fn from_graph(py: Python<'_>, graph: &str, settings: &str) -> PyResult<Self> {
        detached(py, || Self::of_graph(Graph::from_json(graph)?, settings))
    }

    /// The kernel that was pickled as these texts. One that has a spec needs no graph.
    #[staticmethod]
    fn restore(
        py: Python<'_>,
        assembly: &str,
        manifest: &str,
        graph: Option<&str>,
    ) -> PyResult<Self> {
        detached(py, || {
            let graph = graph.map(Graph::from_json).transpose()?;
            Ok(Self::new(wavesmith::Kernel::from_saved(assembly, manifest)?, graph))
        })
    }

    fn name(&self) -> &str {
        &self.0.kernel().description().name
    }

    /// Its spec as JSON, which is `null` for the kernel of a graph.
    fn spec(&self) -> String {
        json!(self.0.kernel().spec()).to_string()
    }

    fn save(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        detached(py, || cli::embedded::save(self.0.kernel(), &folder).map_err(input_error))
    }

    fn code_object(&self) -> &[u8] {
        self.0.kernel().code_object()
    }

    fn assembly(&self) -> PyResult<String> {
        guard(|| Ok(self.0.kernel().assembly()))
    }

    fn manifest(&self) -> PyResult<String> {
        guard(|| Ok(self.0.kernel().manifest()))
    }

    fn graph(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || Ok(self.0.graph()?.to_json()))
    }
}

#[pyclass(frozen, module = "wavesmith._native")]
pub(crate) struct Library(wavesmith::Library);

#[pymethods]
impl Library {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf) -> PyResult<Self> {
        detached(py, || Ok(Self(wavesmith::Library::open(folder)?)))
    }

    fn kernels(&self) -> Vec<Kernel> {
        self.0.kernels().iter().map(|kernel| Kernel::new(kernel.clone(), None)).collect()
    }

    /// The position of the best kernel.
    fn select(&self, m: i64, n: i64, k: i64, batch: i64) -> PyResult<usize> {
        // The library refuses a size of zero, and says which it takes.
        let [m, n, k, batch] = [m, n, k, batch].map(|size| size.try_into().unwrap_or(0));
        guard(|| Ok(self.0.select(&GemmProblem::new(m, n, k).with_batch(batch))?.index))
    }
}

#[pyclass(frozen, module = "wavesmith._native")]
pub(crate) struct TimedLaunch(pub(crate) ops::TimedLaunch);

#[pymethods]
impl TimedLaunch {
    fn label(&self) -> &str {
        &self.0.label
    }

    fn kernel(&self) -> Kernel {
        Kernel(self.0.kernel.clone())
    }

    fn microseconds(&self) -> f64 {
        self.0.timing.launch.map_or(f64::NAN, |launch| launch.microseconds)
    }

    fn describe(&self) -> PyResult<Printed> {
        guard(|| Ok(printed(cli::embedded::timed(self.0.kernel.kernel(), &self.0.timing))))
    }

    fn report(&self, py: Python<'_>) -> PyResult<String> {
        let ops::TimedLaunch { label, kernel, timing, .. } = &self.0;
        detached(py, || Ok(cli::embedded::report(kernel.kernel(), timing, label)))
    }
}
