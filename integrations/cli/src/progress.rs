use std::sync::{LazyLock, Mutex, PoisonError};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressState, ProgressStyle};

/// Keeps the bars of a download and of an export from drawing over each other.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A bar on standard error, if that is a terminal. It goes when it is dropped.
fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = write!(out, "{}", HumanCount(state.per_sec() as u64));
    };
    BARS.add(ProgressBar::new(0).with_style(style.with_key("rate", rate)))
}

pub fn rows() -> ProgressBar {
    bar("{wide_bar} {human_pos}/{human_len} rows, {rate}/s, {eta} left")
}

/// Draws a bar while downloads run.
pub fn downloads() -> impl Fn(u64, u64) + Send + Sync {
    let current = Mutex::new(None::<ProgressBar>);
    move |expected, received| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        let bar =
            current.get_or_insert_with(|| bar("downloading {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"));
        bar.inc_length(expected);
        bar.inc(received);
        // The bar goes whenever nothing is due, so that it never stands among the results.
        if let Some(done) = current.take_if(|bar| bar.length() <= Some(bar.position())) {
            done.finish_and_clear();
            BARS.remove(&done);
        }
    }
}
