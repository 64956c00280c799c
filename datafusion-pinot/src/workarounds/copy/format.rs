//! The format and the compression of a `COPY`.

use std::path::Path;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::file_type_to_format;
use datafusion::datasource::listing::{ListingOptions, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::Value;

use crate::{Compression, Extensions};

const COMPRESSION: &str = "format.compression";
const COMPRESSION_LEVEL: &str = "format.compression_level";

/// Spells out the format of a `COPY`. DataFusion knows few extensions, and ignores a `STORED AS` that it does not know.
pub(crate) fn choose_copy_format(statement: &mut Statement, state: &SessionState) -> Result<()> {
    let copy = match statement {
        Statement::Explain(explain) => return choose_copy_format(&mut explain.statement, state),
        Statement::CopyTo(copy) => copy,
        _ => return Ok(()),
    };
    let named = match &copy.stored_as {
        Some(format) => Some(format.to_lowercase()),
        None => Extensions::of(Path::new(&copy.target))?.format,
    };
    let Some(named) = named else {
        return plan_err!("the path of this COPY names no format: add STORED AS CSV, TSV, JSON, PARQUET or ARROW");
    };
    let format = match named.as_str() {
        known if state.get_file_format_factory(known).is_some() => known,
        "ndjson" | "jsonl" => "json",
        "tsv" => {
            // Of two options with one name the last holds, which is the user's.
            copy.options.insert(0, ("format.delimiter".to_owned(), Value::SingleQuotedString("\t".to_owned())));
            "csv"
        }
        // What follows a `?` may be a secret.
        other => {
            let name = other.split('?').next().filter(|name| name.chars().all(char::is_alphanumeric));
            let name = name.unwrap_or("such");
            return plan_err!("COPY cannot write {name} files: use STORED AS CSV, TSV, JSON, PARQUET or ARROW");
        }
    };
    copy.stored_as = Some(format.to_uppercase());
    Ok(())
}

/// The compression that is ours to apply, since DataFusion's is a feature that not every build has.
pub(super) fn take_compression(
    copy: &mut CopyTo,
    is_folder: bool,
    session: &dyn Session,
) -> Result<Option<Compression>> {
    // Parquet's option is about its pages.
    let is_text = ["csv", "json"].contains(&copy.file_type.get_ext().as_str());
    if is_text && let Some(option) = copy.options.get(COMPRESSION) {
        let compression = Compression::named(option).filter(|_| !copy.options.contains_key(COMPRESSION_LEVEL));
        if compression.is_some() {
            copy.options.insert(COMPRESSION.to_owned(), "uncompressed".to_owned());
        }
        return Ok(compression);
    }
    // A `DataFrame` keeps its options in the format.
    let format = file_type_to_format(&copy.file_type)?.create(session, &copy.options)?;
    if is_folder && !is_text || format.compression_type().is_some_and(|compression| compression.is_compressed()) {
        return Ok(None);
    }
    Ok(Extensions::of(Path::new(&copy.output_url))?.compression)
}

/// What a new file's name must gain for its external table to read it. DataFusion leaves out the compression's extension.
///
/// `None` if the table would pass over it either way.
pub(super) fn ending_in_table(options: &ListingOptions, location: &ListingTableUrl) -> Result<Option<String>> {
    let plain = options.format.get_ext();
    let compressed = options.format.compression_type().map(|kind| options.format.get_ext_with_compression(&kind));
    let is_read = |extension: &String| {
        let patterns = ["*".to_owned(), format!("*.{extension}")];
        format!(".{extension}").ends_with(&options.file_extension)
            && location.get_glob().as_ref().is_none_or(|glob| patterns.contains(&glob.to_string()))
    };
    let extension = compressed.transpose()?.into_iter().chain([plain.clone()]).find(is_read);
    Ok(extension.map(|extension| extension.strip_prefix(&plain).unwrap_or_default().to_owned()))
}
