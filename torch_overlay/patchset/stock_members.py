"""The members of torch's classes that our patches use. `scripts/record-releases` writes this.

They are listed by folder, by the file that defines them, and by the releases in which it does.
"""

MEMBERS: dict[str, dict[str, dict[str, str]]] = {
    "torch/distributed": {
        "_state_dict_utils.py": {
            ">=2.4": "dtype",
        },
    },
    "torch/distributed/_composable": {
        "replicate.py": {
            ">=2.0": "_ddp",
            ">=2.0,<2.2": "kwargs",
        },
    },
    "torch/distributed/_composable/fsdp": {
        "_fsdp_param.py": {
            ">=2.3,<2.6": """
                _contiguous_orig_stride _module_info _orig_size _param_fqn device mesh_info module
                orig_dtype padded_sharded_param_size param_dtype param_name reduce_dtype
                sharded_param sharded_size to_sharded_dtensor to_sharded_post_forward_dtensor
            """,
            ">=2.4,<2.6": """
                _extensions_data _init_extensions all_gather_metadata all_gather_outputs
                offload_to_cpu
            """,
        },
        "_fsdp_param_group.py": {
            ">=2.3,<2.5": "module",
            ">=2.3,<2.6": """
                _module_fqn _orig_dtype _post_forward_indices _reduce_dtype _training_state comm_ctx
                device fsdp_params is_unsharded mesh_info mp_policy post_backward unshard
                wait_for_unshard
            """,
        },
        "_fsdp_state.py": {
            ">=2.3,<2.6": """
                _device _fsdp_param_group _is_root _mp_policy _post_forward _pre_backward
                _register_pre_backward_hook _register_root_post_backward_final_callback _state_ctx
                _training_state all_states
            """,
            ">=2.5,<2.6": "_modules",
        },
        "fully_shard.py": {
            ">=2.4,<2.6": "_fsdp_param_group unshard",
        },
    },
    "torch/distributed/checkpoint": {
        "default_planner.py": {
            ">=2.7": "_cached_plans_key _create_global_plan",
        },
        "state_dict.py": {
            ">=2.2": "fqn_param_mapping fsdp_modules full_state_dict strict",
            ">=2.4": "flatten_optimizer_state_dict shared_params_mapping",
        },
    },
    "torch/distributed/fsdp": {
        "_common_utils.py": {
            ">=2.0": """
                _is_root _state_dict_type _use_orig_params compute_device process_group rank
                sharding_strategy training_state world_size
            """,
            ">=2.1": "_all_fsdp_states _device_handle _handle",
        },
        "_flat_param.py": {
            ">=2.2": """
                _device_handle _is_grad_none_mask _local_shard _modules _offload_params _param_infos
                _params _post_backward_called _shapes _shard_param_infos _shared_param_infos
                _training_state _use_orig_params _uses_param_mixed_precision device flat_param
                module module_name offset_in_shard process_group rank uses_sharded_strategy
                world_size
            """,
            ">=2.6": "_contiguities _strides",
        },
        "_optim_utils.py": {
            ">=1.12": "dtype shape",
            ">=2.0,<2.1": "flat_param",
        },
        "flat_param.py": {
            ">=1.13,<2.0": "sharding_strategy",
            ">=1.13,<2.2": """
                _param_infos _shapes _shared_param_infos _training_state _uses_param_mixed_precision
                device flat_param module module_name process_group rank uses_sharded_strategy
                world_size
            """,
            ">=2.0,<2.1": "_is_grad_none",
            ">=2.0,<2.2": """
                _modules _offload_params _params _post_backward_called _use_orig_params
            """,
            ">=2.1,<2.2": """
                _device_handle _is_grad_none_mask _local_shard _shard_param_infos offset_in_shard
            """,
        },
        "fully_sharded_data_parallel.py": {
            "<2.0": """
                _exec_order_data _state_dict_type _summon_full_params compute_device process_group
                rank sharding_strategy world_size
            """,
            "<2.0 or >=2.4": "training_state",
            ">=1.12": "_fsdp_wrapped_module _is_root fsdp_modules module",
            ">=1.13,<2.0": "_sync_gradients all_handles",
            ">=2.0": "_flat_param _has_params",
        },
    },
    "torch/distributed/fsdp/_fully_shard": {
        "_fsdp_collectives.py": {
            ">=2.6": "all_gather_event all_gather_work",
            ">=2.9": "_group",
        },
        "_fsdp_param.py": {
            ">=2.12": "_orig_param_uid _unsharded_dtensor_spec",
            ">=2.13": "unsharded_zero_grad_data",
            ">=2.13,<2.15": "_get_unsharded_dtensor_spec",
            ">=2.6": """
                _get_grad_inner_tensor _module_info _orig_size _param_fqn _sharded_local_tensor
                all_gather_inputs all_gather_outputs device fsdp_placement init_all_gather_outputs
                mesh_info mp_policy orig_dtype padded_sharded_param_size param_dtype param_name
                reduce_dtype shard_mesh sharded_param to_sharded_dtensor
                to_sharded_post_forward_dtensor unsharded_accumulated_grad unsharded_param
            """,
            ">=2.6,<2.12": "_tp_spec",
            ">=2.7": "shard_mesh_from_root",
        },
        "_fsdp_param_group.py": {
            ">=2.13": "reduce_scatter_unused_params",
            ">=2.6": """
                _all_gather_result _module_fqn _partial_reduce_output _post_forward_indices
                _reduce_dtype _training_state all_reduce_grads comm_ctx device device_handle
                fsdp_params is_sharded_post_forward is_unsharded mesh_info modules post_backward
                reduce_scatter_stream unshard unshard_in_backward wait_for_unshard
            """,
            ">=2.6,<2.15": "_orig_dtype mp_policy",
        },
        "_fsdp_state.py": {
            ">=2.12": "_fsdp_param_groups _validate_no_duplicate_params",
            ">=2.13": "_cast_forward_inputs _cast_output_dtype",
            ">=2.6": """
                _device _fsdp_param_group _is_root _modules _modules_to_run_forward _mp_policy
                _post_forward _pre_backward _register_pre_backward_hook
                _register_root_post_backward_final_callback _state_ctx _training_state all_states
                iter_forward_root
            """,
        },
        "_fully_shard.py": {
            ">=2.12": "_fsdp_param_groups",
            ">=2.6": "_get_fsdp_state unshard wait",
            ">=2.6,<2.12": "_fsdp_param_group",
        },
    },
    "torch/nn/parallel": {
        "distributed.py": {
            ">=1.12": """
                _log_and_throw _run_ddp_forward _sync_module_buffers backward device_ids
                find_unused_parameters forward gradient_as_bucket_view module modules_buffers
                process_group reducer require_backward_grad_sync require_forward_param_sync
                static_graph
            """,
            ">=2.0": "_module_parameters",
            ">=2.1": """
                _check_reducer_finalized _delay_all_reduce_all_params _post_forward _pre_forward
                _static_graph_delay_allreduce_enqueued
            """,
            ">=2.3": "_use_python_reducer",
            ">=2.3,<2.7": "_should_disable_cpp_reducer",
        },
    },
}
