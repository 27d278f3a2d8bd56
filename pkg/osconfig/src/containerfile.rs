//! The syntax of a MachineOSConfig's Containerfile.

use std::collections::VecDeque;

use parse_dockerfile::{Command, Instruction};

use crate::foundation::instructions;

/// Says at which line the user's steps are invalid.
pub fn check_containerfile(text: &str) -> Result<(), String> {
    let text = format!("FROM scratch AS configs\n{}", without_heredocs(&instructions(text)));
    let invalid = |line: usize, cause: &str| {
        format!("invalid at line {}: {cause}", line.saturating_sub(1).max(1))
    };
    let parsed =
        parse_dockerfile::parse(&text).map_err(|e| invalid(e.line(), &format!("{e:#}")))?;
    // The parser accepts these instructions without a command.
    for instruction in &parsed.instructions {
        let (keyword, command) = match instruction {
            Instruction::Cmd(cmd) => (&cmd.cmd, &cmd.arguments),
            Instruction::Entrypoint(entrypoint) => (&entrypoint.entrypoint, &entrypoint.arguments),
            Instruction::Run(run) if run.here_docs.is_empty() => (&run.run, &run.arguments),
            _ => continue,
        };
        if matches!(command, Command::Shell(shell) if shell.value.trim().is_empty()) {
            let line = text.get(..keyword.span.end).unwrap_or_default().lines().count();
            return Err(invalid(line, "the instruction needs a command"));
        }
    }
    Ok(())
}

/// Blanks here-documents, which the parser knows only at the start of a command.
fn without_heredocs(text: &str) -> String {
    let ends = |line: &str, word: &str| line.trim_start_matches('\t') == word;
    let (mut result, mut open, mut is_continued) = (String::new(), VecDeque::new(), false);
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if !is_continued && !open.is_empty() {
            open.pop_front_if(|word: &mut &str| ends(line, word));
        } else if !line.trim_start().starts_with('#') && !line.trim().is_empty() {
            let words = line.split("<<").skip(1).filter_map(|rest| {
                let rest = rest.trim_start_matches(['-', '"', '\'']);
                rest.split(|c: char| c.is_whitespace() || "\"';|&>)".contains(c)).next()
            });
            // With no terminating line, `<<` is not a here-document. It may be a shift.
            open.extend(words.filter(|w| !w.is_empty() && lines.clone().any(|l| ends(l, w))));
            result += &line.replace("<<", if open.is_empty() { "<<" } else { "" });
            is_continued = line.trim_end().ends_with('\\');
        }
        result.push('\n');
    }
    result
}
