"""dlt's side of the benchmarks. It runs in dlt's own environment: with_dlt.py KIND MART_URL ARGUMENT..."""

import json
import os
import sys
from datetime import datetime

import dlt

os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"
os.environ["CREDENTIALS__PASSWORD"] = "unused"  # dlt insists on one


def database(source_url, keys, since):
    from dlt.sources.sql_database import sql_table

    source_url = source_url.replace("postgresql:", "postgresql+psycopg2:")
    tables = []
    for name, key in json.loads(keys).items():
        if since:
            start = datetime.fromisoformat(f"{since}T00:00+00:00")
            mark = dlt.sources.incremental("updated_at", initial_value=start, range_start="open")
            options = {"incremental": mark, "write_disposition": "merge", "primary_key": key}
        else:
            options = {"backend_kwargs": {"return_type": "arrow_stream"}}
        tables.append(sql_table(source_url, name, backend="connectorx", **options))
    return tables, "csv" if since else "parquet"


def csv(path, table, columns):
    kinds = {"bigint": "bigint", "integer": "bigint", "date": "date", "text": "text"}
    hints = {name: {"data_type": kinds.get(kind, "decimal")} for name, kind in json.loads(columns).items()}
    return dlt.resource([dlt.mark.with_file_import(path, "csv")], name=table, columns=hints), "csv"


def parquet(path, table):
    from pyarrow.parquet import ParquetFile

    return dlt.resource(ParquetFile(path).iter_batches(), name=table), "parquet"


def xlsx(path, table):
    import pandas

    return dlt.resource([pandas.read_excel(path, engine="calamine")], name=table), "csv"


kind, mart_url, *arguments = sys.argv[1:]
data, file_format = {"database": database, "csv": csv, "parquet": parquet, "xlsx": xlsx}[kind](*arguments)
pipeline = dlt.pipeline("bench", "pipelines", destination=dlt.destinations.postgres(mart_url), dataset_name="mart")
pipeline.run(data, loader_file_format=file_format)
