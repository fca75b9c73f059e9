"""bi_etl's side of the case `python_hooks`. It runs in bi_etl's own environment: with_bi_etl.py SOURCE_URL MART_URL"""

import sys

from bi_etl.components.readonlytable import ReadOnlyTable
from bi_etl.components.table import Table
from bi_etl.config.bi_etl_config_base import BI_ETL_Config_Base, BI_ETL_Config_Section
from bi_etl.database import DatabaseMetadata
from bi_etl.scheduler.etl_task import ETLTask
from sqlalchemy import create_engine


class Orders(ETLTask):
    def depends_on(self):
        return []

    def load(self):
        urls = (url.replace("postgresql:", "postgresql+psycopg2:") for url in sys.argv[1:])
        source, mart = (DatabaseMetadata(bind=create_engine(url)) for url in urls)
        with ReadOnlyTable(self, source, "orders") as reader, Table(self, mart, "orders") as writer:
            for row in reader:
                row["o_clerk"] = row["o_clerk"].lower()
                row["o_comment"] = row["o_comment"].upper()
                writer.insert_row(row)
            writer.commit()


Orders(config=BI_ETL_Config_Base(bi_etl=BI_ETL_Config_Section())).run(handle_exceptions=False)
