# Databricks notebook source
# MAGIC %md
# MAGIC # From a table to a registered classifier
# MAGIC
# MAGIC Fine-tunes BART with QLoRA on every GPU of the cluster, which needs ringtune's init script, a fixed
# MAGIC size and dedicated access mode. The table has a text and a label in each row, under
# MAGIC names such as `text` and `label`; for others, add `text_column` and `label_column` to the call below.

# COMMAND ----------

import tempfile

import mlflow
import transformers
from databricks.sdk.runtime import dbutils, spark

import ringtune.spark

dbutils.widgets.text("table", "main.default.tickets")
dbutils.widgets.text("base_model", "facebook/bart-large-mnli")
dbutils.widgets.text("output_dir", "/Volumes/main/default/ringtune/runs/tickets")
dbutils.widgets.text("registered_model", "main.default.ticket_classifier")
dbutils.widgets.text("experiment", "")  # empty: this notebook's own

output_dir = dbutils.widgets.get("output_dir")
if experiment := dbutils.widgets.get("experiment"):
    mlflow.set_experiment(experiment)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Train
# MAGIC After a failure, run this again: it goes on from the last checkpoint. For a new run, change
# MAGIC `output_dir`.

# COMMAND ----------

summary = ringtune.spark.train(
    model_name_or_path=dbutils.widgets.get("base_model"),
    task="classification",
    train_file=spark.table(dbutils.widgets.get("table")),
    output_dir=output_dir,
    global_batch_size=32,  # the same run on any number of GPUs
    num_train_epochs=5,
    learning_rate=4e-4,
    warmup_ratio=0.05,
    eval_split=0.1,
    metric_for_best_model="macro_f1",
    load_best_model_at_end=True,
    early_stopping_patience=2,
    save_minutes=10,
    save_total_limit=2,
    resume_from_checkpoint="auto",
    report_to="mlflow",
)
print(summary["best_evaluation"])

# COMMAND ----------

# MAGIC %md
# MAGIC ## Register
# MAGIC With the adapter merged in, it is a plain transformers model. Serving needs neither ringtune nor peft.

# COMMAND ----------

with tempfile.TemporaryDirectory() as merged, mlflow.start_run(run_id=summary["mlflow_run_id"]):
    # On the 4-bit weights, so that the run's metrics describe the registered model.
    ringtune.merge(adapter=output_dir, output_dir=merged, dtype="float32", load_in_4bit=True)

    classifier = transformers.pipeline("text-classification", merged, device="cpu")
    example = ["My card has not arrived."]  # not a row of the table, since it is stored with the model
    model = mlflow.transformers.log_model(
        classifier,
        name="model",
        model_config={"truncation": True},
        signature=mlflow.models.infer_signature(example, classifier(example)[0]),
        pip_requirements=["torch", f"transformers=={transformers.__version__}"],
        registered_model_name=dbutils.widgets.get("registered_model"),
    )
print(f"Registered version {model.registered_model_version}.")
