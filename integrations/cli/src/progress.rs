use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};

/// Draws a bar on standard error while downloads run, if that is a terminal.
pub fn downloads() -> impl Fn(u64, u64) + Send + Sync {
    let current = Mutex::new(None::<ProgressBar>);
    move |expected, received| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = current.get_or_insert_with(|| {
            let style =
                ProgressStyle::with_template("downloading {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
            ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        bar.inc_length(expected);
        bar.inc(received);
        // The bar goes whenever nothing is due, so that it never stands among the results.
        if let Some(done) = current.take_if(|bar| bar.length() <= Some(bar.position())) {
            done.finish_and_clear();
        }
    }
}
