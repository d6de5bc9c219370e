//! Rehearsals as one page, which needs no script and no other file.

use std::fmt::{self, Display, Formatter};

use html_escape::encode_safe as text;

use super::{Figures, Rehearsal, Second, TroubleReport, words};

/// The classes of the lines, in the order in which the columns have them.
const CLASSES: [&str; 4] = ["policy", "timeout", "preset", "changed"];

/// The size of a chart's plot, without its labels.
const WIDTH: f64 = 320.0;
const HEIGHT: f64 = 90.0;

/// Returns one self-contained page, with charts over time for each trouble.
pub fn html(rehearsals: &[Rehearsal]) -> String {
    Page(rehearsals).to_string()
}

struct Page<'a>(&'a [Rehearsal]);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "<!doctype html><html lang=en><meta charset=utf-8><title>Rehearsal</title>")?;
        writeln!(f, "<meta name=viewport content='width=device-width,initial-scale=1'>")?;
        writeln!(f, "<style>{}</style>", include_str!("page.css"))?;
        if self.0.len() > 1 {
            writeln!(f, "<nav><ul>")?;
            for (number, Rehearsal { policy, harms, .. }) in self.0.iter().enumerate() {
                let mark = if harms.is_empty() { "" } else { " <b>harm</b>" };
                writeln!(f, "<li><a href='#p{number}'>{}</a>{mark}", text(policy))?;
            }
            writeln!(f, "</ul></nav>")?;
        }
        self.0.iter().enumerate().try_for_each(|(number, rehearsal)| policy(f, number, rehearsal))
    }
}

fn policy(f: &mut Formatter<'_>, number: usize, rehearsal: &Rehearsal) -> fmt::Result {
    writeln!(f, "<article id=p{number}><h1>{}</h1>", text(&rehearsal.policy))?;
    writeln!(f, "<p class=muted>Rehearsed {}.<p>{}</p>", rehearsal.summary(), rehearsal.verdict())?;
    writeln!(f, "<ul>")?;
    rehearsal.steps().try_for_each(|step| writeln!(f, "<li>{}", with_code(&step)))?;
    writeln!(f, "</ul>")?;
    rehearsal
        .warnings
        .iter()
        .try_for_each(|it| writeln!(f, "<p><b>warning</b> {}</p>", text(it)))?;
    let mut troubles: Vec<_> = rehearsal.troubles.iter().collect();
    troubles.sort_by_key(|report| rehearsal.harm_in(report.trouble).is_none());
    troubles.into_iter().try_for_each(|report| trouble(f, rehearsal, report))?;
    writeln!(f, "<h2>Assumed</h2><ul class=muted>")?;
    rehearsal.assumptions.iter().try_for_each(|it| writeln!(f, "<li>{}", with_code(it)))?;
    writeln!(f, "</ul></article>")
}

fn trouble(f: &mut Formatter<'_>, rehearsal: &Rehearsal, report: &TroubleReport) -> fmt::Result {
    let (words, harm) = (report.trouble.words(), rehearsal.harm_in(report.trouble));
    let mark = if harm.is_some() { " <b>harm</b>" } else { "" };
    writeln!(
        f,
        "<section><h2>Trouble: {}{mark}</h2><p class=muted>{}</p>",
        words.title, words.description
    )?;
    if let Some(harm) = harm {
        writeln!(f, "<p>{}</p>", with_code(&harm.message))?;
    }
    let lines: Vec<_> = [&report.policy, &report.timeout, &report.preset]
        .into_iter()
        .chain(&report.changed)
        .collect();
    writeln!(f, "<div>")?;
    chart(f, "Calls served a second", report.during, &lines, |second| second.served)?;
    chart(f, "Attempts a second", report.during, &lines, |second| second.attempts)?;

    writeln!(f, "<table><tr><td><th>served<th>p99<th>load")?;
    let names = rehearsal.columns().into_iter().chain(["with the changes".into()]);
    for ((name, class), figures) in names.zip(CLASSES).zip(lines) {
        let key = format!(
            "<svg viewBox='0 0 24 8' aria-hidden=true><path class={class} d='M0 4H24'/></svg>"
        );
        writeln!(f, "<tr><th scope=row>{key} {name}<td>{}", figures.cells().join("<td>"))?;
    }
    writeln!(f, "</table></div></section>")
}

fn chart(
    f: &mut Formatter<'_>,
    title: &str,
    [start, end]: [f64; 2],
    lines: &[&Figures],
    value: fn(&Second) -> f64,
) -> fmt::Result {
    let seconds = lines.iter().map(|line| line.timeline.len()).max().unwrap_or(1) as f64;
    let highest = lines.iter().flat_map(|line| &line.timeline).map(value).fold(0.01, f64::max);
    let unit = 10_f64.powf(highest.log10().floor()) / 2.0;
    let top = (highest / unit).ceil() * unit;
    let (x, y) =
        (|second: f64| second / seconds * WIDTH, |count: f64| HEIGHT * (1.0 - count / top));

    writeln!(f, "<figure><figcaption>{title}</figcaption>")?;
    writeln!(f, "<svg viewBox='-44 -8 380 118' role=img aria-label='{title}, over time'>")?;
    writeln!(f, "<rect x='{:.1}' width='{:.1}' height='{HEIGHT}'/>", x(start), x(end - start))?;
    for count in [0.0, top] {
        let (label, y) = (words::count(count), y(count));
        writeln!(
            f,
            "<path class=grid d='M0 {y}H{WIDTH}'/><text x='-6' y='{}' text-anchor=end>{label}</text>",
            y + 4.0
        )?;
    }
    // Time is counted from the start of the trouble.
    for second in (0..(seconds - start) as u32).step_by(20) {
        let x = x(start + f64::from(second));
        writeln!(f, "<text x='{x:.1}' y='{}' text-anchor=middle>{second} s</text>", HEIGHT + 15.0)?;
    }
    // The user's policy is drawn last, so that it lies on top.
    for (figures, class) in lines.iter().zip(CLASSES).rev() {
        write!(f, "<polyline class={class} points='")?;
        for (at, second) in figures.timeline.iter().enumerate() {
            write!(f, "{:.1},{:.1} ", x(at as f64 + 0.5), y(value(second)))?;
        }
        writeln!(f, "'/>")?;
    }
    writeln!(f, "</svg></figure>")
}

/// Escapes a sentence, and marks what it has in backticks as code.
fn with_code(sentence: &str) -> String {
    let parts = sentence.split('`').map(text).zip([false, true].into_iter().cycle());
    parts
        .map(|(part, is_code)| if is_code { format!("<code>{part}</code>") } else { part.into() })
        .collect()
}
