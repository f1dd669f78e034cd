//! The command installs from a git URL and from packaged crates, and works outside the checkout;
//! each library works as a git dependency.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Corpus;
use crate::tools;

pub(super) fn check(_: &Corpus) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    let trial = Installation { scratch: scratch.path() };
    let url = trial.commit_a_copy()?;
    let packages = trial.packages()?;

    trial.install("from-git", trial.cargo("install").args(["--git", &url, "wavesmith-cli"]))?;
    let libraries: Vec<_> = packages.iter().filter(|package| package.is_library).collect();
    trial.depend_on(&url, &libraries)?;
    trial.install_packaged(&packages)?;
    Ok(format!(
        "installs from git and from {} packages; {} libraries build alone",
        packages.len(),
        libraries.len()
    ))
}

/// A crate under `crates/`.
struct Package {
    name: String,
    version: String,
    is_library: bool,
}

struct Installation<'a> {
    scratch: &'a Path,
}

impl Installation<'_> {
    fn repository(&self) -> PathBuf {
        self.scratch.join("repository")
    }

    /// Cargo outside the checkout. All builds share a fresh target folder, so that other people's
    /// crates are compiled once; they are not optimised, since only a small kernel is run.
    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = tools::cargo();
        cargo.current_dir(self.scratch).args([subcommand, "--quiet"]);
        cargo.env("CARGO_TARGET_DIR", self.scratch.join("target")).env("CARGO_INCREMENTAL", "0");
        cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo.args(["--config", "profile.dev.package.wavesmith-wavesim.opt-level=0"]);
        cargo
    }

    /// Makes a repository of the working tree, uncommitted changes included, and gives its URL.
    fn commit_a_copy(&self) -> Result<String> {
        let repository = self.repository();
        tools::run(Command::new("git").args(["init", "--quiet"]).arg(&repository), b"")?;
        let git = |tree: &Path, words: &[&str]| {
            let mut git = Command::new("git");
            git.current_dir(tree)
                .env("GIT_DIR", repository.join(".git"))
                .env("GIT_WORK_TREE", tree);
            tools::run(
                git.args(["-c", "user.name=conformance", "-c", "user.email=conformance@localhost"])
                    .args(words),
                b"",
            )
        };
        git(tools::workspace(), &["add", "--all"])?;
        git(
            tools::workspace(),
            &["commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message=Copy"],
        )?;
        git(&repository, &["reset", "--quiet", "--hard"])?;
        Ok(format!("file://{}", repository.display()))
    }

    fn packages(&self) -> Result<Vec<Package>> {
        let mut metadata = self.cargo("metadata");
        metadata.current_dir(self.repository()).args(["--no-deps", "--format-version=1"]);
        let metadata: Value = serde_json::from_slice(&tools::run(&mut metadata, b"")?)?;
        let packages = metadata["packages"].as_array().context("cargo listed no packages")?;
        let package = |package: &Value| {
            let text = |key: &str| package[key].as_str().unwrap_or_default().to_owned();
            let mut kinds = package["targets"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|target| &target["kind"][0]);
            Package {
                name: text("name"),
                version: text("version"),
                is_library: kinds.all(|kind| kind != "bin"),
            }
        };
        let is_product = |package: &&Value| {
            let manifest = Path::new(package["manifest_path"].as_str().unwrap_or_default());
            manifest.ancestors().nth(2).is_some_and(|folder| folder.ends_with("crates"))
        };
        Ok(packages.iter().filter(is_product).map(package).collect())
    }

    /// Finishes an install command, and has the result generate and verify a kernel.
    fn install(&self, folder: &str, cargo: &mut Command) -> Result<()> {
        let root = self.scratch.join(folder);
        tools::run(cargo.args(["--debug", "--locked", "--root"]).arg(&root), b"")?;
        let mut wavesmith = Command::new(root.join("bin/wavesmith"));
        wavesmith.current_dir(&root).args([
            "gemm",
            "--tile=64x64x32",
            "--size=65x33x70",
            "--verify",
            "--json",
            "-o",
            "out",
        ]);
        let report: Value = serde_json::from_slice(&tools::run(&mut wavesmith, b"")?)?;
        ensure!(
            report["verification"]["passed"] == true && root.join("out/kernel.hsaco").is_file(),
            "{folder}: {report}"
        );
        Ok(())
    }

    /// Checks a project for each library, one at a time so that no other's features help it.
    fn depend_on(&self, url: &str, libraries: &[&Package]) -> Result<()> {
        let project = self.scratch.join("user");
        fs::create_dir_all(project.join("src"))?;
        fs::write(project.join("src/lib.rs"), "pub use library;")?;
        for Package { name, .. } in libraries {
            let dependency = format!("library = {{ package = {name:?}, git = {url:?} }}");
            let manifest = format!(
                "[package]\nname = \"user\"\nedition = \"2024\"\n[workspace]\n[dependencies]\n{dependency}\n"
            );
            fs::write(project.join("Cargo.toml"), manifest)?;
            fs::copy(self.repository().join("Cargo.lock"), project.join("Cargo.lock"))?;
            tools::run(self.cargo("check").current_dir(&project), b"")
                .with_context(|| name.clone())?;
        }
        Ok(())
    }

    /// Installs from the unpacked `.crate` files alone, which stand in for a registry.
    fn install_packaged(&self, packages: &[Package]) -> Result<()> {
        let mut package = self.cargo("package");
        package.current_dir(self.repository());
        tools::run(package.args(["--workspace", "--no-verify"]), b"")?;

        let unpacked = self.scratch.join("unpacked");
        fs::create_dir(&unpacked)?;
        let mut patches = String::new();
        for Package { name, version, .. } in packages {
            let archive = self.scratch.join(format!("target/package/{name}-{version}.crate"));
            tools::run(Command::new("tar").current_dir(&unpacked).arg("-xzf").arg(archive), b"")?;
            fs::rename(unpacked.join(format!("{name}-{version}")), unpacked.join(name))?;
            patches += &format!("{name}.path = {name:?}\n");
        }
        let workspace = format!(
            "[workspace]\nresolver = \"3\"\nmembers = [\"wavesmith-cli\"]\n[patch.crates-io]\n{patches}"
        );
        fs::write(unpacked.join("Cargo.toml"), workspace)?;
        fs::copy(self.repository().join("Cargo.lock"), unpacked.join("Cargo.lock"))?;
        tools::run(self.cargo("update").current_dir(&unpacked).arg("--workspace"), b"")?;
        self.install(
            "from-packages",
            self.cargo("install").arg("--path").arg(unpacked.join("wavesmith-cli")),
        )
    }
}
