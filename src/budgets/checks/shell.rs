//! Commands that levee advises people to run.
//!
//! Their words come from the cluster. The name of a PodDisruptionBudget or of a user may hold quotes,
//! spaces and control characters, so a command is kept as words and quoted only when it is shown.

use std::fmt::{self, Write};

use crate::runtime::text::is_unprintable;

/// It is shown on one line that is safe to paste into a shell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShellCommand(Vec<String>);

impl ShellCommand {
    pub fn new<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self(words.into_iter().map(str::to_owned).collect())
    }
}

impl fmt::Display for ShellCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, word) in self.0.iter().enumerate() {
            if position > 0 {
                f.write_char(' ')?;
            }
            write_quoted(word, f)?;
        }
        Ok(())
    }
}

fn write_quoted(word: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:,@/=".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return f.write_str(word);
    }
    // Shells differ on a backslash between single quotes, and messages put commands between backticks.
    let needs_escape = |c: char| is_unprintable(c) || c == '\\' || c == '`';
    if !word.contains(needs_escape) {
        return write!(f, "'{}'", word.replace('\'', r"'\''"));
    }
    // Quotes are escaped as bytes too, so a shell that does not know `$'...'` still sees one inert word.
    f.write_str("$'")?;
    for c in word.chars() {
        if needs_escape(c) || c == '\'' {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                write!(f, "\\{byte:03o}")?;
            }
        } else {
            f.write_char(c)?;
        }
    }
    f.write_char('\'')
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_back_exactly_the_words() {
        let words = [
            "pdb/web",
            "",
            "a b",
            "it's",
            "$(echo x); `echo y`",
            "a\x1b[2J\n1'; echo z",
            "\\'",
            "é\u{9b}\u{202e}*",
        ];
        let shown = ShellCommand::new(words).to_string();
        assert!(shown.starts_with("pdb/web '' 'a b' ") && !shown.contains(is_unprintable), "{shown}");
        let run = |shell: &str| {
            let output =
                Command::new(shell).args(["-c", &format!("printf '%s\\0' {shown}")]).output().unwrap();
            let printed = String::from_utf8(output.stdout).unwrap();
            Vec::from_iter(printed.split_terminator('\0').map(str::to_owned))
        };
        assert_eq!(run("bash"), words);
        // An older shell misreads the escapes, but neither splits a word nor runs a part of one.
        assert_eq!(run("sh").len(), words.len());
    }
}
