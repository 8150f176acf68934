#include "core/options/foreign_keys.h"

namespace ringtune {

std::span<const IgnoredKeys> ignored_keys() {
  constexpr std::string_view kRandomBatches = "Batches are not grouped by length, since nothing is padded.";
  static const std::vector<IgnoredKeys> table{
      {"hub_strategy hub_always_push", "Only the final result is uploaded, and no checkpoint.", true},
      {"accelerate_config", kPlannerShards, true,
       "single_gpu multi_gpu fsdp1 fsdp2 zero1 zero2 zero3 deepspeed_zero1 deepspeed_zero2 deepspeed_zero3"},
      {"inference_mode peft_version auto_mapping megatron_core qalora_group_size",
       "A saved LoraConfig has these for peft's own use."},
      {"hub_token push_to_hub_token token use_auth_token",
       "The Hub token comes from HF_TOKEN or `hf auth login`.", true},
      {"project trackio_space_id trackio_bucket_id trackio_static_space_id "
       "wandb_entity wandb_project wandb_run_group",
       kOtherTrackers, true},
      {"logging_strategy", "Metrics are logged every logging_steps.", true, "epoch no false"},
      {"log_level log_level_replica log_on_each_node logging_nan_inf_filter disable_tqdm debug "
       "skip_memory_metrics include_num_input_tokens_seen include_tokens_per_second",
       "What is logged is fixed."},
      {"is_encoder_decoder", "config.json tells the kind of model."},
      {"do_train do_predict", "The command decides what runs."},
      {"auto_find_batch_size torch_empty_cache_steps gradient_checkpointing_kwargs low_cpu_mem_usage "
       "device_map gradient_checkpointing_use_reentrant use_cache",
       "Memory is always planned to fit, and the batch stays as it is."},
      {"padding_free pad_token pad_to_multiple_of pad_to_max_length ignore_pad_token_for_loss eval_packing "
       "num_of_sequences chars_per_token padding_value label_pad_token_id",
       "Rows always lie end to end, with no padding."},
      {"group_by_length sortish_sampler length_column_name", kRandomBatches, true},
      {"train_sampling_strategy", kRandomBatches, true, "group_by_length batch_rebalance"},
      {"precompute_ref_log_probs precompute_ref_batch_size ref_model_init_kwargs force_use_ref_model "
       "ref_model_mixup_alpha ref_model_sync_steps",
       "The reference is the model as training found it, and scores each row once."},
      {"shuffle_dataset", "shuffle decides the order of rows."},
      {"average_tokens_across_devices", "The loss is the mean over the targets of all ranks."},
      {"dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers "
       "dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order dataset_num_proc "
       "dataset_batch_size dataset_streaming streaming preprocessing_num_workers overwrite_cache "
       "remove_unused_columns use_fast_tokenizer dispatch_batches even_batches use_seedable_sampler "
       "non_blocking",
       "Rows are tokenised on all cores, into a cache that is mapped from disk."},
      {"add_special_tokens append_concat_token", "TRL no longer reads them either."},
      {"tf32 torch_compile torch_compile_backend torch_compile_mode torchdynamo use_liger_kernel use_liger "
       "liger_kernel_config use_kernels use_unsloth jit_mode_eval use_ipex half_precision_backend "
       "fp16_backend fp16_opt_level use_liger_loss use_logits_to_keep use_num_logits_to_keep",
       "The kernels are ringtune's own."},
      {"attn_implementation", "The attention kernel is chosen as by auto.", false,
       "eager flex_attention flash_attention_3 flash_attention_4 kernels-community/*"},
      {"trust_remote_code", "A model's own code is never run.", true},
      {"bf16_full_eval fp16_full_eval eval_accumulation_steps eval_do_concat_batches eval_use_gather_object "
       "batch_eval_metrics prediction_loss_only include_for_metrics include_inputs_for_metrics "
       "use_legacy_prediction_loop",
       "Evaluation runs in dtype, and the task decides its metrics."},
      {"_load_in_4bit _load_in_8bit", "A saved BitsAndBytesConfig repeats its options under these names."},
      {"save_only_model save_on_each_node save_safetensors enable_jit_checkpoint "
       "restore_callback_states_from_checkpoint",
       "Rank 0 writes each checkpoint, in safetensors and with all that a resume needs, on a signal too."},
      {"fsdp fsdp_config fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap", kPlannerShards, true},
      {"ddp_backend ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers "
       "ddp_static_graph ignore_bias_buffers local_rank _n_gpu xpu_backend use_configured_state",
       "The ranks come from the launcher, and sum their gradients themselves."},
      {"bnb_4bit_quant_storage llm_int8_threshold llm_int8_has_fp16_weight llm_int8_enable_fp32_cpu_offload "
       "use_mps_device tpu_num_cores tpu_metrics_debug mp_parameters ray_scope",
       "These tune formats, models and machines that ringtune does not use."}};
  return table;
}

std::span<const RefusedKeys> refused_keys() {
  static const std::vector<RefusedKeys> table{
      {"push_to_hub_model_id push_to_hub_organization", "", "Set hub_model_id to OWNER/NAME instead."},
      {"accelerate_config", "",
       "Its file is not read. Copy the precision and the accumulation into options, and remove it."},
      {"bias", "none", "Biases are not trained beside LoRA. Set it to none."},
      {"peft_type", "lora", "The adapter is LoRA. Remove it."},
      {"init_lora_weights", "true", "A starts uniform and B at zero, as in peft's default. Set it to true."},
      {"fan_in_fan_out lora_bias layers_to_transform layers_pattern rank_pattern alpha_pattern "
       "exclude_modules loftq_config",
       "false",
       "A new adapter has one rank for all of lora_target_modules. Remove it, or pass a saved adapter as "
       "adapter."},
      {"alora_invocation_tokens arrow_config astra_config corda_config ensure_weight_tying eva_config "
       "kasa_config layer_replication lora_ga_config megatron_config monteclora_config use_bdlora use_qalora "
       "velora_config",
       "false", "The adapter is plain LoRA. Remove it."},
      {"base_model_name_or_path", "", "Set model_name_or_path instead, or pass a saved adapter as adapter."},
      {"trainable_token_indices", "", "Name the tokens in additional_special_tokens instead."},
      {"use_dora", "false", "The adapter is plain LoRA. Set it to false, or try use_rslora."},
      {"lora_target_parameters target_parameters", "",
       "Name experts in lora_target_modules, as experts.gate_up_proj and experts.down_proj."},
      {"load_in_8bit", "false",
       "Frozen weights are NF4 or unquantised. Set it to false, and choose with load_in_4bit."},
      {"bnb_4bit_quant_type", "nf4",
       "Weights are quantised to NF4. Set it to nf4; a checkpoint that is in FP4 already says so itself."},
      {"quant_method", "bitsandbytes",
       "Weights are quantised to NF4. Remove it, and use an unquantised model."},
      {"llm_int8_skip_modules", "lm_head",
       "Every linear layer of the blocks is quantised. Remove it, or set load_in_4bit to false."},
      {"adafactor optim_args optim_target_modules", "false",
       "The optimiser is AdamW. Remove it; optim and the adam_ options set AdamW up."},
      {"num_generations reward_funcs reward_model_path use_vllm", "",
       "It belongs to training on the model's own answers, such as GRPO, which ringtune lacks. Use an SFT or "
       "DPO recipe."},
      {"sync_ref_model", "false", "The reference stays as training found it. Set it to false."},
      {"reference_free", "false", "For that loss, set task to cpo and cpo_alpha to 0, and remove it."},
      {"model_adapter_name ref_adapter_name", "",
       "Remove it, and pass the adapter's folder as adapter: a frozen copy of it is then the reference."},
      {"generate_during_eval", "false", "Remove it, and try the result with `ringtune predict`."},
      {"parallelism_config tp_size sharded_ddp", "0 1 false",
       "Ranks share out the rows, not the model. Remove it, and set global_batch_size."},
      {"split_batches gradient_accumulation_kwargs", "false",
       "Remove it, and set global_batch_size to the rows in an update."},
      {"ignore_data_skip", "false", "A resumed run goes on with the next row, at no cost. Set it to false."},
      {"full_determinism", "false",
       "Attention's backward pass on a GPU sums in no fixed order. Set it to false; runs on the CPU repeat "
       "exactly anyway."},
      {"eval_delay", "0", "Evaluation follows eval_steps from the start. Set it to 0."},
      {"generation_config", "", "Remove it, and set num_beams, temperature and the like as options."},
      {"label_names", "labels", "A row has one target. Name it with label_column or completion_column."},
      {"past_index", "-1", "No state is carried between batches. Remove it."},
      {"skip_prepare_dataset", "false", "Rows are always tokenised here. Remove it, and give them as text."},
      {"config_name base_model_revision model_code_revision", "",
       "The configuration is the model's own. Remove it, or put config.json in a local copy of the model."},
      {"auto_insert_empty_system_msg", "false",
       "Nothing is added to a row's text. Put it in the data, and remove this."},
      {"validation_split_percentage", "0", "Set eval_split to the share instead, such as 0.05."},
      {"block_size", "", "Rows are not joined into blocks. Set max_length instead."},
      {"val_max_target_length", "", "Set generation_max_length instead."},
      {"env", "", "Set the variables in the shell that starts ringtune, and remove it."}};
  return table;
}

Words section_keys() {
  return {"model_init_kwargs",  "quantization_config", "dataset_kwargs",
          "accelerator_config", "peft_config",         "lora_config"};
}

}  // namespace ringtune
