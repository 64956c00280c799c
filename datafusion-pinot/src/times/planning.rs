//! Stand-ins that DataFusion's SQL planner accepts, and that the rule replaces.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, exec_err, internal_err, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::datetime::to_char::ToCharFunc;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, TimezoneInfo};

use super::{is_time, is_utc, patterns};
use crate::functions::convert::timestamp_type;

/// The zone of the type `TIMESTAMPTZ` until the rule puts in the session's. To anything else it is UTC.
pub(super) const SESSION_ZONE: &str = "-0000";

pub(super) fn register(state: &SessionState, builder: &mut SessionStateBuilder) {
    let types = Arc::new(ZonedTypes::default());
    types.follow(state.config_options());
    let lenient = |name| {
        let original = state.udf(name).ok().filter(|original| time_argument(original).is_some())?;
        Some(Arc::new(ScalarUDF::from(TakesTimeColumns::new(original, Arc::clone(&types)))))
    };
    let functions = ["date_trunc", "date_part", "date_bin", "to_char"].into_iter().filter_map(lenient);
    builder.scalar_functions().get_or_insert_default().extend(functions);
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(Planner { date_part: lenient("date_part") }));
    builder.type_planner().get_or_insert(types);
}

/// DataFusion's own function, if `function` stands in for one.
pub(crate) fn unwrapped(function: &ScalarUDF) -> &ScalarUDF {
    function.inner().downcast_ref::<TakesTimeColumns>().map_or(function, |lenient| &lenient.original)
}

/// The place of the time among the arguments of one of DataFusion's functions that take a time column.
pub(super) fn time_argument(function: &ScalarUDF) -> Option<usize> {
    let function = unwrapped(function).inner();
    if function.is::<DateTruncFunc>() || function.is::<DatePartFunc>() || function.is::<DateBinFunc>() {
        Some(1)
    } else {
        function.is::<ToCharFunc>().then_some(0)
    }
}

/// One of DataFusion's functions, typed as if a number or a text in the place of its time were a timestamp.
#[derive(Debug)]
struct TakesTimeColumns {
    original: Arc<ScalarUDF>,
    aliases: Vec<String>,
    signature: Signature,
    /// DataFusion tells only functions that a setting has changed, so this one passes that on.
    types: Arc<ZonedTypes>,
}

impl PartialEq for TakesTimeColumns {
    fn eq(&self, other: &Self) -> bool {
        self.original == other.original
    }
}

impl Eq for TakesTimeColumns {}

impl Hash for TakesTimeColumns {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.original.hash(state);
    }
}

impl TakesTimeColumns {
    fn new(original: Arc<ScalarUDF>, types: Arc<ZonedTypes>) -> Self {
        // That name is Pinot's function.
        let aliases = original.aliases().iter().filter(|alias| *alias != "datetrunc").cloned().collect();
        Self { original, aliases, signature: Signature::variadic_any(Volatility::Immutable), types }
    }
}

impl ScalarUDFImpl for TakesTimeColumns {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn with_updated_config(&self, options: &ConfigOptions) -> Option<ScalarUDF> {
        self.types.follow(options);
        None
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.original.documentation()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} depends on its literal arguments", self.name())
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        let mut fields = given.arg_fields.to_vec();
        if let Some(time) = time_argument(&self.original).and_then(|at| fields.get_mut(at))
            && (time.data_type().is_integer() || time.data_type().is_string() && self.name() == "to_char")
        {
            *time = Arc::new(Field::new(time.name(), timestamp_type(), true));
        }
        let arg_fields = &fields_with_udf(&fields, self.original.as_ref()).map_err(|_| {
            let types: Vec<String> = given.arg_fields.iter().map(|field| field.data_type().to_string()).collect();
            plan_datafusion_err!("{} does not take arguments of these types: {}", self.name(), types.join(", "))
        })?;
        self.original.return_field_from_args(ReturnFieldArgs { arg_fields, ..given })
    }

    /// This runs only for `to_char` with a pattern that varies, and where no analyzer does, as in the arguments of a
    /// table function.
    fn invoke_with_args(&self, mut given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        given.arg_fields = fields_with_udf(&given.arg_fields, self.original.as_ref())?;
        for (argument, field) in given.args.iter_mut().zip(&given.arg_fields) {
            *argument = argument.cast_to(field.data_type(), None)?;
        }
        if let ("to_char", [time, pattern]) = (self.name(), given.args.as_slice()) {
            patterns::refuse_foreign(&time.data_type(), pattern)?;
        }
        self.original.invoke_with_args(given)
    }
}

/// Its argument, under the type of the time that it meets, so that DataFusion neither rejects nor casts it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Pending {
    data_type: DataType,
    signature: Signature,
}

pub(super) fn pending(value: Expr, data_type: &DataType) -> Expr {
    let signature = Signature::any(1, Volatility::Immutable);
    ScalarUDF::from(Pending { data_type: data_type.clone(), signature }).call(vec![value])
}

pub(super) fn is_pending(function: &ScalarUDF) -> bool {
    function.inner().is::<Pending>()
}

impl ScalarUDFImpl for Pending {
    fn name(&self) -> &str {
        "as_time"
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(arguments.iter().map(|argument| argument.schema_name().to_string()).collect())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match given.args.as_slice() {
            [value] if !value.data_type().is_numeric() => value.cast_to(&self.data_type, None),
            _ => exec_err!("only a query can compare a number with a date or a timestamp"),
        }
    }
}

#[derive(Debug)]
struct Planner {
    date_part: Option<Arc<ScalarUDF>>,
}

impl ExprPlanner for Planner {
    fn plan_binary_op(&self, mut test: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let has_literal = test.left.as_literal().is_some() || test.right.as_literal().is_some();
        if matches!(test.op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
            && !has_literal
            && let (Ok(left), Ok(right)) = (test.left.get_type(schema), test.right.get_type(schema))
        {
            let may_be_time_column = |data_type: &DataType| data_type.is_integer() || data_type.is_string();
            if may_be_time_column(&left) && is_time(&right) {
                test.left = pending(test.left, &right);
            } else if is_time(&left) && may_be_time_column(&right) {
                test.right = pending(test.right, &left);
            }
        }
        Ok(PlannerResult::Original(test))
    }

    fn plan_extract(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(match &self.date_part {
            Some(function) => PlannerResult::Planned(function.call(arguments)),
            None => PlannerResult::Original(arguments),
        })
    }
}

/// Makes `TIMESTAMPTZ` an instant in a session that has set no zone, where DataFusion takes it for `TIMESTAMP`.
#[derive(Debug, Default)]
struct ZonedTypes {
    /// DataFusion's own type then has that zone, which also holds where no analyzer runs.
    has_other_zone: AtomicBool,
}

impl ZonedTypes {
    fn follow(&self, options: &ConfigOptions) {
        self.has_other_zone.store(options.execution.time_zone.as_deref().is_some_and(|zone| !is_utc(zone)), Relaxed);
    }
}

impl TypePlanner for ZonedTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let ast::DataType::Timestamp(digits, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) = sql_type else {
            return Ok(None);
        };
        if self.has_other_zone.load(Relaxed) {
            return Ok(None);
        }
        let unit = match digits {
            Some(0) => TimeUnit::Second,
            Some(3) => TimeUnit::Millisecond,
            Some(6) => TimeUnit::Microsecond,
            Some(9) | None => TimeUnit::Nanosecond,
            Some(_) => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", DataType::Timestamp(unit, Some(SESSION_ZONE.into())), true))))
    }
}
