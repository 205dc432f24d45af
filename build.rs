//! Copies the manual for rustdoc, and assembles the Lua scripts.
//!
//! A Lua file begins with comments, among which two kinds of line count here:
//!
//! - `-- Includes: client/clock.lua, bloom/lua/bitmap.lua` names files below `src/`. They run
//!   first, in that order and after their own includes, and each only once.
//! - `-- Exports: open, MISSING` names what the file gives to those that include it. It defines
//!   these without `local`. Its other locals stay private, and so do not count towards the 200
//!   that Lua allows. A file without this line shares all its locals.
//!
//! Redis makes a script's functions anew on each call, so included ones that it never names are
//! left out.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=docs");
    println!("cargo::rerun-if-changed=src");
    let output = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    copy_manual(&output)?;
    // What an earlier build left there could stand in for a file that is gone.
    let _ = fs::remove_dir_all(output.join("lua"));
    assemble_all(Path::new(""), &output.join("lua"))
}

/// Links between pages become links between modules.
fn copy_manual(output: &Path) -> io::Result<()> {
    for entry in fs::read_dir("docs")? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|it| it == "md") {
            let page = for_rustdoc(&fs::read_to_string(entry.path())?);
            fs::write(output.join(entry.file_name()), page)?;
        }
    }
    Ok(())
}

/// Leaves out the title, since rustdoc has its own, and the pictures, which it does not copy.
fn for_rustdoc(page: &str) -> String {
    let lines = page.lines().skip(1).filter(|line| !line.starts_with("!["));
    let page = Vec::from_iter(lines).join("\n");
    let is_page = |name: &str| name.chars().all(|it| it.is_ascii_lowercase() || it == '-');
    let pieces = page.split("](").map(|piece| match piece.split_once(".md") {
        Some((name, rest)) if is_page(name) => module_of(name) + rest,
        _ => piece.to_owned(),
    });
    Vec::from_iter(pieces).join("](")
}

/// A pattern's page belongs to the pattern's module, and any other to one in `guide`.
fn module_of(page: &str) -> String {
    let module = page.replace('-', "_");
    if Path::new("src").join(&module).is_dir() {
        format!("crate::{module}")
    } else {
        format!("crate::guide::{module}")
    }
}

/// Writes each Lua file below `src/<folder>`, with its includes, to the same path below `output`.
fn assemble_all(folder: &Path, output: &Path) -> io::Result<()> {
    for entry in fs::read_dir(Path::new("src").join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            assemble_all(&path, output)?;
        } else if path.extension().is_some_and(|it| it == "lua") {
            let script = assemble(&path.to_string_lossy().replace('\\', "/"))?;
            fs::create_dir_all(output.join(folder))?;
            fs::write(output.join(path), script)?;
        }
    }
    Ok(())
}

struct LuaFile {
    path: String,
    is_scoped: bool,
    exports: Vec<String>,
    /// Without the lines that are empty or comments.
    code: Vec<String>,
}

fn assemble(path: &str) -> io::Result<String> {
    let mut files = Vec::new();
    read_with_includes(path, &mut Vec::new(), &mut files)?;
    while drop_unused_function(&mut files) {}

    // One script's use of a shared file says nothing about what others need of it.
    let mut lines = vec![format!("-- {path}"), "-- luacheck: no unused".into()];
    for file in files {
        if !file.exports.is_empty() {
            lines.push(format!("local {}", file.exports.join(", ")));
        }
        if file.is_scoped {
            lines.push(format!(
                "do -- {}\n{}\nend",
                file.path,
                file.code.join("\n")
            ));
        } else {
            lines.extend((file.path == path).then(|| "-- luacheck: unused".into()));
            lines.extend(file.code);
        }
    }
    Ok(lines.join("\n") + "\n")
}

fn read_with_includes(
    path: &str,
    seen: &mut Vec<String>,
    files: &mut Vec<LuaFile>,
) -> io::Result<()> {
    if seen.iter().any(|other| other == path) {
        return Ok(());
    }
    seen.push(path.into());
    let text = fs::read_to_string(Path::new("src").join(path))
        .map_err(|error| io::Error::other(format!("{} needs src/{path}: {error}", seen[0])))?;
    let listed = |label: &'static str| {
        let lists = text
            .lines()
            .filter_map(move |line| line.strip_prefix(label));
        lists.flat_map(|list| list.split(',')).map(str::trim)
    };
    for include in listed("-- Includes:") {
        read_with_includes(include, seen, files)?;
    }
    let is_code = |line: &&str| !line.is_empty() && !line.trim_start().starts_with("--");
    files.push(LuaFile {
        path: path.into(),
        is_scoped: listed("-- Exports:").next().is_some(),
        exports: listed("-- Exports:").map(String::from).collect(),
        code: text.lines().filter(is_code).map(String::from).collect(),
    });
    Ok(())
}

/// Says whether there was one. It goes by layout: such a function and its `end` are not indented.
fn drop_unused_function(files: &mut [LuaFile]) -> bool {
    let mut included = files.iter().enumerate().rev().skip(1);
    let unused = included.find_map(|(index, file)| {
        file.code.iter().enumerate().find_map(|(start, line)| {
            let head = line.strip_prefix("local ").unwrap_or(line);
            let name = head.strip_prefix("function ")?.split_once('(')?.0;
            let rest = &file.code[start..];
            let length = (rest.iter().skip(1)).position(|line| !line.starts_with(' '))? + 2;
            let uses = files.iter().map(|file| mentions(&file.code, name));
            let is_unused = uses.sum::<usize>() == mentions(&rest[..length], name);
            let is_whole = rest[length - 1] == "end" && !name.contains(['.', ':']);
            (is_unused && is_whole).then(|| (index, start..start + length, name.to_owned()))
        })
    });
    let Some((index, lines, name)) = unused else {
        return false;
    };
    files[index].code.drain(lines);
    files[index].exports.retain(|export| *export != name);
    true
}

fn mentions(code: &[String], name: &str) -> usize {
    let lines = code.iter().filter(|line| line.contains(name));
    let words = lines.flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && it != '_'));
    words.filter(|word| *word == name).count()
}
