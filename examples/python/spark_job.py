"""Resolves sales on Spark.

usage: spark-submit spark_job.py HOST:PORT SOURCE TARGET LOAD_ID
"""

import sys

from pyspark.sql import SparkSession

import dimkey.spark

address, source, target, load_id = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()

facts = dimkey.spark.resolve(spark.read.parquet(source), "sales", address, load_id=load_id)
facts.write.mode("overwrite").parquet(target)

report = dimkey.spark.commit(spark.read.parquet(target), "sales", address, load_id=load_id)
print(f"{report.counts.rows} facts, {report.references['customer_key'].misses} without a customer")
