//! Everything that knows CUPTI: loading, versions, layouts, parameters and PM sampling.
