# What users rely on. To pin additions: python tests/test_public.py
cogbottle.load_model: [needs folder@0, arm=None, seed=None]
cogbottle.run: [needs recipe@0, data=None@1, out=None@2, arms=None@3, seeds=1@4, first_seed=0@5,
  preset=None@6, '**settings']
cogbottle.il.Grammar: []
cogbottle.il.Grammar.__init__: [needs self@0 arity@1]
cogbottle.il.Grammar.draw: [needs self@0 program@1]
cogbottle.il.Grammar.parse: [needs self@0 program@1]
cogbottle.il.build_vocabulary: [needs questions@0]
cogbottle.il.ProgramGenerator: [extends Module]
cogbottle.il.ProgramGenerator.__init__: [needs self@0 grammar@1 words@2 length@3, width=32@4,
  spectral_norm=False@5]
cogbottle.il.ProgramGenerator.forward: [needs self@0 questions@1, targets=None@2, noise=None@3]
cogbottle.il.ProgramGenerator.read: [needs self@0 question@1]
cogbottle.il.ProgramGenerator.tokenize: [needs self@0 questions@1]
cogbottle.il.ProgramGenerator.untrained: [needs self@0]
cogbottle.il.ExecutionEngine: [extends Module]
cogbottle.il.ExecutionEngine.__init__: [needs self@0 grammar@1 stem@2 channels@3, 'answers=(''no'',
    ''yes'')@4', modules='tensor', custom=None, hidden=None, stabilised=True, channels_last=False]
cogbottle.il.ExecutionEngine.forward: [needs self@0 images@1 programs@2, image_ids=None@3, literal=False@4]
cogbottle.il.ExecutionEngine.outputs: [needs self@0 image@1 program@2]
cogbottle.il.Agents: [extends Module]
cogbottle.il.Agents.__init__: [needs self@0 generator@1 engine@2]
cogbottle.il.Agents.answer: [needs self@0 question@1 image@2]
cogbottle.il.Agents.forward: [needs self@0 questions@1 images@2]
cogbottle.il.Agents.get_extra_state: [needs self@0]
cogbottle.il.Agents.set_extra_state: [needs self@0 state@1]
cogbottle.il.Agents.to_tensor: [needs self@0 image@1]
cogbottle.il.ILTrainer: []
cogbottle.il.ILTrainer.__init__: [needs self@0 agents@1 examples@2, seed=0, transmit_size=4096,
  '**settings']
cogbottle.il.ILTrainer.fit: [needs self@0]
cogbottle.il.iterate: [needs interact transmit learn_speaker generations interact_steps speaker_steps,
  learn_listener=None, listener_steps=0, start=0]
cogbottle.sam.OBF: []
cogbottle.sam.OBF.__call__: [needs self@0 logits@1 y@2]
cogbottle.sam.OBF.__init__: [needs self@0, gamma=1.0@1, lam=None@2, probs='softmax'@3, ignore_index=-100@4]
cogbottle.sam.OBF.matching: [needs self@0 loss_fn@1]
cogbottle.sam.SAM: [extends Optimizer]
cogbottle.sam.SAM.__init__: [needs self@0 params@1 base_optimizer@2, rho=0.05@3, adaptive=False@4,
  model=None, '**kwargs']
cogbottle.sam.SAM.add_param_group: [needs self@0 param_group@1]
cogbottle.sam.SAM.first_step: [needs self@0, zero_grad=False@1]
cogbottle.sam.SAM.load_state_dict: [needs self@0 state_dict@1]
cogbottle.sam.SAM.restore: [needs self@0]
cogbottle.sam.SAM.second_step: [needs self@0, zero_grad=False@1]
cogbottle.sam.SAM.state_dict: [needs self@0]
cogbottle.sam.SAM.step: [needs self@0, closure=None@1]
cogbottle.sam.SAM.zero_grad: [needs self@0, set_to_none=True@1]
cogbottle.sam.sam_backward: [needs model@0 loss_fn@1 x@2 y@3, rho=0.05, m=None, perturb_loss=None,
  gsam_alpha=0.0, gsam_normalized=False, adaptive=None, scaler=None, loss_weight=1.0, same_noise=True,
  path='auto']
cogbottle.sam.sharpness: [needs model@0 loss_fn@1 batches@2]
cogbottle.sam.SAMTrainer: [extends Trainer]
cogbottle.sam.SAMTrainer.__init__: [needs self@0, '*args', rho=0.05, m=None, perturb_loss=None,
  gsam_alpha=0.0, gsam_normalized=False, adaptive=None, same_noise=True, path='auto', '**kwargs']
cogbottle.sam.SAMTrainer.training_step: [needs self@0 model@1 inputs@2, num_items_in_batch=None@3]
cogbottle.sparo.SPARO: [extends Module]
cogbottle.sparo.SPARO.__init__: [needs self@0 width@1 slots@2 slot_dim@3 attn_dim@4, separate_values=False,
  group_size=1, zero_bias=True]
cogbottle.sparo.SPARO.attention: [needs self@0 tokens@1, mask=None@2]
cogbottle.sparo.SPARO.forward: [needs self@0 tokens@1, mask=None@2]
cogbottle.sparo.attention_maps: [needs model@0, images=None@1, captions=None@2]
cogbottle.sparo.create_clip: [needs name@0, readout='sparo'@1, slots=64, slot_dim=64, attn_dim=64,
  separate_values=False, group_size=1, zero_bias=True, '**options']
cogbottle.sparo.create_encoder: [needs backbone@0, readout='sparo'@1, slots=64, slot_dim=64,
  attn_dim=64, heads=8, image_size=None, pretrained=True, example=None]
cogbottle.sparo.evaluate_clip: [needs model@0 folder@1, tokenizer=None, transform=None, batch_size=128,
  limit=None, 'tasks=(''zero_shot'', ''hard_negatives'', ''retrieval'', ''linear_probe'')',
  templates=None, keep_slots=None, max_skipped=0.05, report=a function]
cogbottle.sparo.explore_slots: [needs model@0, image=None@1, caption=None@2, words=None@3]
cogbottle.sparo.load: [needs path@0]
cogbottle.sparo.save: [needs model@0 path@1]
cogbottle.sparo.select_slots: [needs images@0 classes@1 labels@2 keep@3]
cogbottle: [needs, -h, --help, --version]
cogbottle demo: [needs, -h, --help, --out DIR=runs/demo]
cogbottle course: [needs DIR@0, -h, --help, --no-solutions]
cogbottle recipes: [needs, -h, --help, 'NAME?@0']
cogbottle run: [needs RECIPE@0, -h, --help, key=value*@1, --data DIR=None, --out DIR=None, --seeds
    N=1, --first-seed K=0, '--arms a,b=None', --preset NAME=None]
cogbottle data: [needs, -h, --help]
cogbottle data get: [needs, -h, --help, 'NAME?@0', 'DIR?@1', key=value*@2, '--from FILE=[]',
  --password WORD=, --no-checksum]
cogbottle data check: [needs PATH@0, -h, --help, --scenes FILE=None, --json]
il-shapes arms: [baseline, il, oracle, plain, film]
il-shapes settings: [device, checkpoint_seconds, tensorboard, true_programs, generations, interact_steps,
  generator_steps, engine_steps, engine_restart, batch_size, true_share, student_true_share,
  generator_lr, student_lr, engine_lr, engine_optimizer, anneal, reinforce_weight, entropy_bonus,
  weight_decay, spectral_norm, modules, blocks, stabilised, scenes, transmit_samples, width,
  channels]
il-shapes presets: [quick]
il-shapes metrics: [program_accuracy, accuracy_iid, accuracy_ood]
il-closure arms: [clevr, mixed]
il-closure settings: [device, checkpoint_seconds, tensorboard, questions, eval_size, steps,
  batch_size, lr, width]
il-closure presets: [quick]
il-closure metrics: [accuracy_iid, accuracy_ood, program_accuracy_iid, program_accuracy, accuracy_and_mat_spa,
  accuracy_or_mat, accuracy_or_mat_spa, accuracy_compare_mat, accuracy_compare_mat_spa, accuracy_embed_spa_mat,
  accuracy_embed_mat_spa]
il-clevr-grid arms: [baseline, il, oracle]
il-clevr-grid settings: [device, checkpoint_seconds, tensorboard, bf16, fp16, channels_last,
  compile, recompute, true_programs, generations, interact_steps, generator_steps, engine_steps,
  engine_restart, batch_size, true_share, student_true_share, generator_lr, student_lr, engine_lr,
  engine_optimizer, anneal, reinforce_weight, entropy_bonus, weight_decay, spectral_norm, transmit_questions,
  by_image, curriculum, modules, stabilised, width, channels, hidden, questions, eval_size]
il-clevr-grid presets: [quick]
il-clevr-grid metrics: [program_accuracy, accuracy_ood, accuracy_iid, program_accuracy_iid,
  accuracy_train, program_accuracy_train, accuracy_and_mat_spa, accuracy_or_mat, accuracy_or_mat_spa,
  accuracy_compare_mat, accuracy_compare_mat_spa, accuracy_embed_spa_mat, accuracy_embed_mat_spa,
  program_accuracy_and_mat_spa, program_accuracy_or_mat, program_accuracy_or_mat_spa, program_accuracy_compare_mat,
  program_accuracy_compare_mat_spa, program_accuracy_embed_spa_mat, program_accuracy_embed_mat_spa]
il-clevr arms: [baseline, il, baseline-vector, il-vector, oracle]
il-clevr settings: [device, checkpoint_seconds, tensorboard, bf16, fp16, channels_last, compile,
  recompute, true_programs, generations, interact_steps, generator_steps, engine_steps, engine_restart,
  batch_size, true_share, student_true_share, generator_lr, student_lr, engine_lr, engine_optimizer,
  anneal, reinforce_weight, entropy_bonus, weight_decay, spectral_norm, transmit_questions,
  by_image, curriculum, modules, stabilised, width, channels, hidden, backbone, cache, limit,
  closure, closure_split]
il-clevr presets: [quick]
il-clevr metrics: [program_accuracy, accuracy_ood, accuracy_iid, program_accuracy_iid, accuracy_train,
  program_accuracy_train, accuracy_and_mat_spa, accuracy_or_mat, accuracy_or_mat_spa, accuracy_compare_mat,
  accuracy_compare_mat_spa, accuracy_embed_spa_mat, accuracy_embed_mat_spa, program_accuracy_and_mat_spa,
  program_accuracy_or_mat, program_accuracy_or_mat_spa, program_accuracy_compare_mat, program_accuracy_compare_mat_spa,
  program_accuracy_embed_spa_mat, program_accuracy_embed_mat_spa]
il-gqa arms: [baseline, il, oracle]
il-gqa settings: [device, checkpoint_seconds, tensorboard, bf16, fp16, channels_last, compile,
  recompute, true_programs, generations, interact_steps, generator_steps, engine_steps, engine_restart,
  batch_size, true_share, student_true_share, generator_lr, student_lr, engine_lr, engine_optimizer,
  anneal, reinforce_weight, entropy_bonus, weight_decay, spectral_norm, transmit_questions,
  by_image, curriculum, modules, stabilised, width, channels, hidden, backbone, cache, limit]
il-gqa presets: [quick]
il-gqa metrics: [program_accuracy, accuracy_ood, accuracy_iid, program_accuracy_iid, accuracy_train,
  program_accuracy_train]
il-gqa-programs arms: [few, all]
il-gqa-programs settings: [device, checkpoint_seconds, tensorboard, true_programs, steps, batch_size,
  lr, width, limit, test]
il-gqa-programs presets: [quick]
il-gqa-programs metrics: [program_accuracy, operation_accuracy, unseen_operation, unseen_argument,
  unseen_token]
sam-digits arms: [plain, sam, obf, gsam, gsam-obf, asam, asam-obf, decay, slow, random]
sam-digits settings: [device, checkpoint_seconds, tensorboard, steps, batch_size, width, wrong_labels,
  lr, m, obf_gamma, gsam_alpha, rho_sam, rho_obf, rho_gsam, rho_gsam_obf, rho_asam, rho_asam_obf,
  weight_decay, lr_slow, rho_random]
sam-digits presets: [quick]
sam-digits metrics: [accuracy, accuracy_early_stopped, accuracy_validation, memorised, sharpness]
sam-cifar10 arms: [plain, sam, obf, gsam, gsam-obf, asam, asam-obf, smoothing, shrink, random,
  decay]
sam-cifar10 settings: [device, checkpoint_seconds, tensorboard, bf16, fp16, channels_last, compile,
  recompute, model, init, inherit, described, vit_init, classes, image_size, patch, width, depth,
  heads, average_pooling, loss, head_bias, labels, label_column, probe, freeze_statistics, epochs,
  warmup, batch_size, micro_batch, optimizer, lr, lr_end, momentum, weight_decay, clip, sharpness_images,
  m, rho, rho_end, rho_obf, rho_asam, rho_asam_end, obf_gamma, asam_obf_gamma, gsam_alpha, gsam_normalized,
  gsam_obf_normalized, adaptive, smoothing, shrink, rho_random, split_lists, validation, limit,
  scored, augment, decay, early_stopping, test]
sam-cifar10 presets: [quick, full, finetune, finetune-published]
sam-cifar10 metrics: [accuracy, accuracy_validation, accuracy_train, sharpness]
sam-forgetting arms: [m512, m256, m128, m64, m32, m16, m8, m4, m2, m1]
sam-forgetting settings: [device, checkpoint_seconds, tensorboard, bf16, fp16, channels_last,
  compile, recompute, model, init, inherit, described, vit_init, classes, image_size, patch,
  width, depth, heads, average_pooling, loss, head_bias, labels, label_column, probe, freeze_statistics,
  epochs, warmup, batch_size, micro_batch, optimizer, lr, lr_end, momentum, weight_decay, clip,
  sharpness_images, m, rho, rho_end, rho_obf, rho_asam, rho_asam_end, obf_gamma, asam_obf_gamma,
  gsam_alpha, gsam_normalized, gsam_obf_normalized, adaptive, smoothing, shrink, rho_random,
  split_lists, validation, limit, scored, augment, method, measurements, measured_images]
sam-forgetting presets: [quick]
sam-forgetting metrics: [accuracy, accuracy_validation, accuracy_train, sharpness, forgetting_1e-06,
  forgetting_1e-05, forgetting_0.0001, forgetting_0.001, forgetting_0.003, forgetting_0.01,
  forgetting_0.03, forgetting_0.1, forgetting_0.3, forgetting_0.5]
sam-imagenet arms: [plain, sam, obf, gsam, gsam-obf, asam, asam-obf, smoothing, shrink, random,
  resnet-plain, resnet-sam, resnet-obf, resnet-gsam, resnet-gsam-obf, resnet-asam, resnet-asam-obf,
  resnet-smoothing, resnet-shrink, resnet-random]
sam-imagenet settings: [device, checkpoint_seconds, tensorboard, bf16, fp16, channels_last,
  compile, recompute, model, init, inherit, described, vit_init, classes, image_size, patch,
  width, depth, heads, average_pooling, loss, head_bias, labels, label_column, probe, freeze_statistics,
  epochs, warmup, batch_size, micro_batch, optimizer, lr, lr_end, momentum, weight_decay, clip,
  sharpness_images, m, rho, rho_end, rho_obf, rho_asam, rho_asam_end, obf_gamma, asam_obf_gamma,
  gsam_alpha, gsam_normalized, gsam_obf_normalized, adaptive, smoothing, shrink, rho_random,
  least_area, crop, eval_size, eval_interpolation, test_share, limit, workers]
sam-imagenet presets: [quick]
sam-imagenet metrics: [accuracy, accuracy_real, accuracy_v2, accuracy_r, accuracy_r_all_classes,
  accuracy_sketch, accuracy_train, sharpness]
sam-text arms: [plain, decay, sam, obf]
sam-text settings: [device, checkpoint_seconds, tensorboard, bf16, fp16, channels_last, compile,
  recompute, model, lora_rank, max_length, table, text_column, label_column, validation, limit,
  label_noise, test, early_stopping, loss, epochs, batch_size, lr, lr_lora, lr_head, warmup,
  weight_decay, decay, clip, m, rho, rho_obf, obf_gamma]
sam-text presets: [quick, banking77]
sam-text metrics: [accuracy, accuracy_last, accuracy_validation, accuracy_train, memorised]
sparo-shapes arms: [cls, gap, sparo, attn, mixed]
sparo-shapes settings: [device, checkpoint_seconds, tensorboard, steps, batch_size, lr_cls,
  lr_gap, lr_sparo, lr_attn, lr_mixed, weight_decay, width, layers, embedding_std, slots, slot_dim,
  attn_dim, zero_bias, gap_both, teach_relations, split, eval_size]
sparo-shapes presets: [quick]
sparo-shapes metrics: [retrieval, hard_negatives, zero_shot, linear_probe, relations, zero_shot_calibrated,
  familiar_calibrated, pure_slots, kept_all, kept_1_same, kept_2_same, kept_4_same, kept_8_same,
  kept_16_same, kept_1_other, kept_2_other, kept_4_other, kept_8_other, kept_16_other, kept_1_random,
  kept_2_random, kept_4_random, kept_8_random, kept_16_random]
sparo-frozen arms: [cls, gap, sparo, attn, mixed, mlp]
sparo-frozen settings: [device, checkpoint_seconds, tensorboard, backbone, image_size, classes,
  labels, label_column, split_lists, limit, scored, validation, test, steps, batch_size, lr_cls,
  lr_gap, lr_mlp, lr_attn, lr_sparo, weight_decay, slots, slot_dim, attn_dim, zero_bias, heads,
  cache, described]
sparo-frozen presets: [quick, full]
sparo-frozen metrics: [accuracy, accuracy_validation, accuracy_train, parameters]
sparo-clip arms: [cls, gap, sparo, attn, mixed]
sparo-clip settings: [device, checkpoint_seconds, tensorboard, bf16, fp16, channels_last, compile,
  recompute, model, init, described, slots, slot_dim, attn_dim, separate_values, group_size,
  zero_bias, gap_both, image_size, patch, context_length, width, layers, patch_dropout, sources,
  hold_out, split, least_crop, cached_side, epochs, epoch_pairs, steps, batch_size, micro_batch,
  lr, readout_lr, warmup_steps, weight_decay, clip, lanes, max_skipped, workers, benchmarks,
  limit]
sparo-clip presets: [cc3m, cc12m, cc15m, laion400m, small, quick, finetune]
sparo-clip metrics: [retrieval, retrieval_text_to_image_10, retrieval_image_to_text_10, coco_retrieval,
  zero_shot, hard_negatives, linear_probe, retrieval_train, skipped_pairs, damaged_shards]
sparo-pretrained arms: [stock, adapter, cls, gap, sparo, attn, mixed, adapter-cls, adapter-gap,
  adapter-sparo, adapter-attn, adapter-mixed]
sparo-pretrained settings: [device, checkpoint_seconds, tensorboard, model, pretrained, sources,
  train_images, epochs, batch_size, slots, slot_dim, attn_dim, heads, lr_adapter, lr_cls, lr_gap,
  lr_attn, lr_sparo, decay_adapter, decay_cls, decay_gap, decay_attn, decay_sparo, dropout,
  adapter_dropout, temperature, adapter_temperature, distil, share, split, benchmarks, limit,
  max_skipped, cache]
sparo-pretrained presets: [quick]
sparo-pretrained metrics: [retrieval, retrieval_image_to_text_1, hard_negatives, zero_shot_folders,
  zero_shot, parameters]
outlook-bottleneck arms: [baseline, fixed, withheld, adaptive]
outlook-bottleneck settings: [device, checkpoint_seconds, tensorboard, generations, interact_steps,
  listener_steps, pupil_steps, pupil_steps_withheld, patience, gain, held_out, most_steps, lr,
  pupil_lr, lr_baseline, weight_decay, width, split]
outlook-bottleneck presets: [quick]
outlook-bottleneck metrics: [accuracy, accuracy_train, topographic_similarity, pupil_steps]
outlook-forgetting arms: [plain, decay, sam, rewind, reset, lasting, fading]
outlook-forgetting settings: [device, checkpoint_seconds, tensorboard, steps, width, wrong_labels,
  lr, weight_decay, rho, share_rewind, share_reset, share_lasting, share_fading]
outlook-forgetting presets: [quick]
outlook-forgetting metrics: [accuracy, accuracy_validation, memorised, sharpness]
outlook-slots arms: [baseline, il]
outlook-slots settings: [device, checkpoint_seconds, tensorboard, steps, generations, pupil_steps,
  listener_steps, batch_size, lr_baseline, lr_il, decay_baseline, decay_il, width, slots, slot_dim,
  zero_bias, split, eval_size]
outlook-slots presets: [quick]
outlook-slots metrics: [disentanglement, purest_colour, purest_shape, purest_size, zero_shot,
  zero_shot_familiar]
