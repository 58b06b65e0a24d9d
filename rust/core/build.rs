//! Copies OpenBLAS out of the build interpreter's `scipy-openblas32` package into `OUT_DIR/lapack`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const LOCATE: &str = "import importlib.metadata as m
for file in m.files('scipy-openblas32'): print(file.locate())";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=PYO3_PYTHON");
    let python = env::var("PYO3_PYTHON").unwrap_or_else(|_| "python3".into());
    // On Windows, Python would print the paths in the local code page.
    let listing = Command::new(&python).args(["-X", "utf8", "-c", LOCATE]).output()?;
    assert!(
        listing.status.success(),
        "seraplot takes its LAPACK from the Python package scipy-openblas32, which `{python}` lacks: \
         install it, or set PYO3_PYTHON to an interpreter that has it"
    );
    let files: Vec<PathBuf> = String::from_utf8_lossy(&listing.stdout).lines().map(PathBuf::from).collect();

    let (tag, target) = (setting(&files, "WHEEL", "Tag: ")?, cargo_variable("TARGET"));
    assert!(
        serves_target(&tag),
        "the scipy-openblas32 of `{python}` is built for {tag}, and cannot serve {target}: get the target's \
         with `pip install --only-binary=:all: --platform TAG --target DIR`, and put DIR on PYTHONPATH"
    );
    let threads = setting(&files, "scipy-openblas.pc", "MAX_THREADS=")?;
    println!("cargo::rustc-env=OPENBLAS_MAX_THREADS={threads}");

    let bundle = Path::new(&cargo_variable("OUT_DIR")).join("lapack");
    for source in &files {
        if let Some(target) = bundled_name(source).map(|name| bundle.join(name)) {
            fs::create_dir_all(target.parent().expect("the target is inside the bundle"))?;
            fs::copy(source, target)?;
        }
    }
    Ok(())
}

fn cargo_variable(name: &str) -> String {
    env::var(name).expect("cargo sets it")
}

/// The word that follows `key` in the package's file of this name.
fn setting(files: &[PathBuf], name: &str, key: &str) -> io::Result<String> {
    let missing = || io::Error::other(format!("scipy-openblas32 has no `{key}` in a file {name}"));
    let text = fs::read_to_string(files.iter().find(|file| file.ends_with(name)).ok_or_else(missing)?)?;
    let word = text.split_once(key).and_then(|(_, rest)| rest.split_whitespace().next());
    word.map(String::from).ok_or_else(missing)
}

/// Whether a wheel's tag, such as `py3-none-win_amd64`, names the target's system and processor.
fn serves_target(tag: &str) -> bool {
    let (os, processor) = (cargo_variable("CARGO_CFG_TARGET_OS"), cargo_variable("CARGO_CFG_TARGET_ARCH"));
    let system = match os.as_str() {
        "linux" if cargo_variable("CARGO_CFG_TARGET_ENV") == "musl" => "musllinux",
        "linux" => "manylinux",
        "windows" => "win",
        other => other,
    };
    let spellings: &[&str] = match processor.as_str() {
        "x86_64" => &["x86_64", "amd64"],
        "aarch64" => &["aarch64", "arm64"],
        "x86" => &["i686", "win32"],
        "powerpc64" => &["ppc64le"],
        other => &[other],
    };
    tag.contains(system) && spellings.iter().any(|spelling| tag.ends_with(spelling))
}

/// Where a file of the package goes. On every platform the library is one file, Fortran runtime included.
fn bundled_name(source: &Path) -> Option<PathBuf> {
    match source.file_name()?.to_str()? {
        "libscipy_openblas.so" | "libscipy_openblas.dylib" | "scipy_openblas.dll" => {
            // Under its own name threadpoolctl would find it and raise its thread count.
            Some(Path::new("lib/seraplot_lapack").with_extension(source.extension()?))
        }
        name @ "LICENSE.txt" => Some(name.into()),
        _ => None,
    }
}
