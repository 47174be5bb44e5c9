//! What the commands for people print. All of it may hold text from a cluster or a file, so none
//! of it reaches a terminal with its control characters.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{IsTerminal, Write},
};

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

use crate::{
    budgets::commands::Fix,
    runtime::text::{clip, escape_encoded},
};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const SLOW: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const HEADING: Style = Style::new().bold();

const MAX_LINE: usize = 4096;
/// For a terminal that does not tell its width.
const USUAL_WIDTH: usize = 80;
/// Text is not broken into a column that is narrower than this.
const NARROWEST: usize = 30;
/// No column is made narrower than this, which holds any heading.
const SHORTEST: usize = 12;

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn encode(self, value: &impl Serialize) -> anyhow::Result<String> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_saphyr::to_string(value)?,
        };
        Ok(escape_encoded(&text))
    }
}

#[derive(clap::Args, Debug)]
pub struct Output {
    /// Print data for programs instead of text for people
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Output {
    pub fn print<T: Serialize>(&self, report: &T, render: impl FnOnce(&T, &mut Page)) -> anyhow::Result<()> {
        let text = match self.output {
            Some(format) => format.encode(report)?,
            None => {
                let is_terminal = std::io::stdout().is_terminal();
                let size = terminal_size::terminal_size_of(std::io::stdout());
                let mut page = Page {
                    text: String::new(),
                    colour: wants_colour(is_terminal, std::env::var_os),
                    width: is_terminal.then(|| size.map_or(USUAL_WIDTH, |(width, _)| width.0.into())),
                };
                render(report, &mut page);
                page.text
            }
        };
        print(&text)
    }
}

/// A reader that has seen enough, as `head` has, changes no exit code.
pub fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes one line to standard error.
pub fn tell(message: &str) {
    let _ = writeln!(std::io::stderr(), "{}", clip(message, MAX_LINE));
}

/// One line on standard error that says what long work is doing, if that is a terminal. Dropping it clears it.
pub struct ProgressLine {
    can_redraw: bool,
}

impl ProgressLine {
    pub fn new() -> Self {
        Self {
            can_redraw: std::io::stderr().is_terminal()
                && std::env::var_os("TERM").is_none_or(|name| name != "dumb"),
        }
    }

    pub fn show(&self, doing: &str) {
        if self.can_redraw {
            let _ = write!(std::io::stderr(), "\r\x1b[K{doing}");
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.show("");
    }
}

fn wants_colour(is_terminal: bool, variable: impl Fn(&'static str) -> Option<OsString>) -> bool {
    is_terminal
        && variable("NO_COLOR").is_none_or(|value| value.is_empty())
        && variable("TERM").is_none_or(|terminal| terminal != "dumb")
}

pub struct Cell {
    text: String,
    style: Style,
    /// It is never broken, so that it can be copied.
    is_whole: bool,
}

impl Cell {
    pub fn whole(self) -> Self {
        Self { is_whole: true, ..self }
    }

    pub fn styled(style: Style, text: impl ToString) -> Self {
        Self { text: clip(&text.to_string(), MAX_LINE), style, is_whole: false }
    }
}

pub fn cell(text: impl ToString) -> Cell {
    Cell::styled(Style::new(), text)
}

pub fn header(names: &[&str]) -> Vec<Cell> {
    names.iter().map(|name| Cell::styled(HEADING, name)).collect()
}

pub struct Page {
    text: String,
    colour: bool,
    /// `None` if it is not for a terminal.
    width: Option<usize>,
}

impl Page {
    /// What `render` would print on a terminal of this width.
    #[cfg(test)]
    pub fn fitted(width: usize, render: impl FnOnce(&mut Self)) -> String {
        let mut page = Self { text: String::new(), colour: false, width: Some(width) };
        render(&mut page);
        page.text
    }

    pub fn is_terminal(&self) -> bool {
        self.width.is_some()
    }

    /// Starts a new paragraph.
    pub fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    pub fn line(&mut self, text: Cell) {
        self.table("", vec![vec![text]]);
    }

    /// Breaks lines between words to fit a terminal. `lead` begins the first, and the others line up after it.
    pub fn paragraph(&mut self, lead: &str, Cell { text, style, is_whole }: Cell) {
        let room =
            self.width.filter(|_| !is_whole).map_or(usize::MAX, |width| width.saturating_sub(lead.len()));
        let (mut lead, hanging) = (lead, " ".repeat(lead.len()));
        for line in wrap(&text, room) {
            self.write(std::mem::replace(&mut lead, &hanging), &line, style);
            self.text.push('\n');
        }
    }

    fn write(&mut self, pad: &str, text: &str, style: Style) {
        let style = if self.colour { style } else { Style::new() };
        self.text.push_str(&format!("{pad}{style}{text}{style:#}"));
    }

    /// Lists problems, each with its fix. Those that have the same one share it. A fix's command stays
    /// whole on a line of its own, to be copied.
    pub fn problems<'a>(&mut self, problems: impl IntoIterator<Item = (String, &'a Fix)>) {
        let (mut groups, mut places) = (Vec::<(&Fix, Vec<String>)>::new(), BTreeMap::new());
        for (problem, fix) in problems {
            let place = *places.entry(fix).or_insert(groups.len());
            match groups.get_mut(place) {
                Some((_, group)) => group.push(problem),
                None => groups.push((fix, vec![problem])),
            }
        }
        for (fix, problems) in groups {
            for problem in problems {
                self.paragraph("  - ", cell(problem));
            }
            self.fix("    Fix: ", fix);
        }
    }

    pub fn fix(&mut self, lead: &str, fix: &Fix) {
        match &fix.command {
            Some(command) => {
                self.paragraph(lead, cell(format!("{}:", fix.text)));
                self.paragraph(&" ".repeat(lead.len()), cell(command).whole());
            }
            None => self.paragraph(lead, cell(&fix.text)),
        }
    }

    /// Whether a table with these rows would leave room for text in its last column.
    pub fn has_room_for(&self, rows: &[Vec<Cell>]) -> bool {
        let columns = rows.first().map_or(0, |row| row.len().saturating_sub(1));
        let width_of = |column| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell: &Cell| cell.text.chars().count()).max()
        };
        let needed: usize = (0..columns).filter_map(width_of).map(|width| width + 3).sum();
        self.width.is_none_or(|width| needed + SHORTEST <= width)
    }

    /// Narrows the widest column if the terminal has no room for the last. A longer cell then ends its line.
    fn narrow(&self, indent: &str, widths: &mut [usize]) {
        let Some((_, fixed)) = widths.split_last_mut() else { return };
        let needed = indent.len() + fixed.iter().map(|width| width + 3).sum::<usize>() + SHORTEST;
        let excess = self.width.map_or(0, |width| needed.saturating_sub(width));
        if let Some(widest) = fixed.iter_mut().max().filter(|widest| **widest > SHORTEST) {
            *widest = widest.saturating_sub(excess).max(SHORTEST);
        }
    }

    /// Aligns columns as kubectl does. The last cell of a row may be of any length: on a terminal it is broken
    /// between words, and goes below the row if there is little room beside it.
    pub fn table(&mut self, indent: &str, mut rows: Vec<Vec<Cell>>) {
        let mut widths = Vec::new();
        for row in &mut rows {
            while row.pop_if(|last| last.text.is_empty()).is_some() {}
            widths.resize(widths.len().max(row.len()), 0);
            for (width, cell) in widths.iter_mut().zip(row.iter().take(row.len().saturating_sub(1))) {
                *width = cell.text.chars().count().max(*width);
            }
        }
        self.narrow(indent, &mut widths);
        for mut row in rows {
            let (last, mut pad, mut column) = (row.pop(), indent.to_owned(), indent.len());
            for (Cell { text, style, .. }, width) in row.iter().zip(&widths) {
                self.write(&pad, text, *style);
                column += width + 3;
                pad = match width.checked_sub(text.chars().count()) {
                    Some(spare) => " ".repeat(spare + 3),
                    None => format!("\n{}", " ".repeat(column)),
                };
            }
            let Some(last) = last else {
                self.text.push('\n');
                continue;
            };
            let room = self
                .width
                .filter(|_| !last.is_whole)
                .map_or(usize::MAX, |width| width.saturating_sub(column));
            let lines = wrap(&last.text, room);
            let is_cramped =
                lines.iter().any(|line| line.chars().count() > room) || (lines.len() > 1 && room < NARROWEST);
            if is_cramped && !row.is_empty() {
                self.text.push('\n');
                self.paragraph(&format!("{indent}    "), last);
                continue;
            }
            for line in lines {
                self.write(&std::mem::replace(&mut pad, " ".repeat(column)), &line, last.style);
                self.text.push('\n');
            }
        }
    }
}

/// Breaks text between words into lines of at most `room` characters. A longer word gets a line of its own.
fn wrap(text: &str, room: usize) -> Vec<String> {
    if text.len() <= room {
        return vec![text.to_owned()];
    }
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < room => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{budgets::commands::ShellCommand, runtime::text::is_unprintable};

    #[test]
    fn colour_needs_a_terminal_and_no_objection() {
        let with =
            |name: &'static str, value: &'static str| move |asked| (asked == name).then(|| value.into());
        assert!(wants_colour(true, with("TERM", "xterm")));
        assert!(wants_colour(true, with("NO_COLOR", "")));
        assert!(!wants_colour(false, with("TERM", "xterm")));
        assert!(!wants_colour(true, with("NO_COLOR", "1")));
        assert!(!wants_colour(true, with("TERM", "dumb")));
    }

    #[test]
    fn columns_align_whatever_their_colour_and_content() {
        let mut page = Page { text: String::new(), colour: true, width: None };
        page.table(
            "",
            vec![vec![Cell::styled(BAD, "é"), cell("a\x1b[2J\nb"), cell("")], vec![cell("long"), cell(1)]],
        );
        assert_eq!(page.text, "\x1b[31mé\x1b[0m      a [2J b\nlong   1\n");
    }

    #[test]
    fn a_last_cell_is_broken_beside_its_row_or_else_below_it() {
        let rows =
            || vec![vec![cell("a-long-name"), cell("words that do not fit on one line of the terminal")]];
        let beside = "a-long-name   words that do not fit on one line of\n              the terminal\n";
        assert_eq!(Page::fitted(50, |page| page.table("", rows())), beside);
        let below = "a-long-name\n    words that do not fit on one line of\n    the terminal\n";
        assert_eq!(Page::fitted(40, |page| page.table("", rows())), below);
        let long_name =
            vec![vec![cell("NAME"), cell("STATE")], vec![cell("a-name-that-fills-the-line"), cell("up")]];
        let narrowed = "NAME              STATE\na-name-that-fills-the-line\n                  up\n";
        assert_eq!(Page::fitted(30, |page| page.table("", long_name)), narrowed);
    }

    #[test]
    fn problems_fit_a_terminal_and_their_commands_stay_whole() {
        let printed = |width| {
            let mut page = Page { text: String::new(), colour: false, width };
            let edit = ShellCommand::new(["kubectl", "edit", "-n", "shop", "pub/web"]);
            let loosen = Fix::with_command("Loosen it, or else scale up", edit);
            page.problems([
                ("one that is rather long".into(), &loosen),
                ("two".into(), &"Wait".into()),
                ("three".into(), &loosen),
            ]);
            page.text
        };
        let fitted = [
            "  - one that is rather",
            "    long",
            "  - three",
            "    Fix: Loosen it, or",
            "         else scale",
            "         up:",
            "         kubectl edit -n shop pub/web",
            "  - two",
            "    Fix: Wait",
        ];
        assert_eq!(Vec::from_iter(printed(Some(22)).lines()), fitted);
        assert_eq!(printed(None).lines().count(), 6);
    }

    #[test]
    fn data_keeps_control_characters_but_escapes_them() {
        let data = [
            "a\x1b[2J\u{9b}2J\u{7f}\u{85}\r\nb".to_owned(),
            "\u{9b}".to_owned(),
            "a\u{202e}b\u{2028}".to_owned(),
        ];
        for format in [Format::Json, Format::Yaml] {
            let text = format.encode(&data).unwrap();
            assert!(!text.chars().any(|c| is_unprintable(c) && c != '\n'), "{text:?}");
            assert_eq!(serde_saphyr::from_str::<Vec<String>>(&text).unwrap(), data);
        }
    }
}
