project:
  type: website
  output-dir: _docs
  render: ["nbs/index.ipynb", "nbs/**/*.ipynb", "docs/*.md"]
  resources: [assets/katex, assets/flipbook.js]
ipynb-filters: [tools/quarto_filter.py]
website:
  title: cogbottle
  page-navigation: true
  sidebar:
    style: docked
    search: true
    collapse-level: 2
    contents:  # listed in full, because a glob would nest them under their folders' names
      - text: Start here
        href: nbs/index.ipynb
      - section: "1. Motivation"
        contents:
          - nbs/ch1_motivation/l00_bottlenecks.ipynb
          - nbs/ch1_motivation/l01_generalisation.ipynb
          - nbs/ch1_motivation/l02_chains.ipynb
          - nbs/ch1_motivation/l03_agents.ipynb
          - nbs/ch1_motivation/l04_spacing.ipynb
          - nbs/ch1_motivation/l05_relearning.ipynb
          - nbs/ch1_motivation/l06_primacy.ipynb
          - nbs/ch1_motivation/l07_capacity.ipynb
          - nbs/ch1_motivation/l08_search.ipynb
          - nbs/ch1_motivation/l09_subject.ipynb
      - section: "2. Iterated learning"
        contents:
          - nbs/ch2_il/l01_shapes.ipynb
          - nbs/ch2_il/l02_programs.ipynb
          - nbs/ch2_il/l03_engine.ipynb
          - nbs/ch2_il/l04_modules.ipynb
          - nbs/ch2_il/l05_generator.ipynb
          - nbs/ch2_il/l06_agents.ipynb
          - nbs/ch2_il/l07_layouts.ipynb
          - nbs/ch2_il/l08_generations.ipynb
          - nbs/ch2_il/l09_phases.ipynb
          - nbs/ch2_il/l10_evidence.ipynb
          - nbs/ch2_il/l11_bottleneck.ipynb
          - nbs/ch2_il/l12_clevr.ipynb
      - section: "3. Perturbed forgetting"
        contents:
          - nbs/ch3_sam/l01_curvature.ipynb
          - nbs/ch3_sam/l02_step.ipynb
          - nbs/ch3_sam/l03_variants.ipynb
          - nbs/ch3_sam/l04_puzzles.ipynb
          - nbs/ch3_sam/l05_forgetting.ipynb
          - nbs/ch3_sam/l06_output_bias.ipynb
          - nbs/ch3_sam/l07_digits.ipynb
          - nbs/ch3_sam/l08_fast_path.ipynb
          - nbs/ch3_sam/l09_measuring.ipynb
          - nbs/ch3_sam/l10_cifar.ipynb
          - nbs/ch3_sam/l11_imagenet.ipynb
          - nbs/ch3_sam/l12_optimizer.ipynb
          - nbs/ch3_sam/l13_text.ipynb
      - section: "4. SPARO"
        contents:
          - nbs/ch4_sparo/l01_world.ipynb
          - nbs/ch4_sparo/l02_contrast.ipynb
          - nbs/ch4_sparo/l03_readout.ipynb
          - nbs/ch4_sparo/l04_clip.ipynb
          - nbs/ch4_sparo/l05_evaluation.ipynb
          - nbs/ch4_sparo/l06_experiment.ipynb
          - nbs/ch4_sparo/l07_attention.ipynb
          - nbs/ch4_sparo/l08_selection.ipynb
          - nbs/ch4_sparo/l09_remedies.ipynb
          - nbs/ch4_sparo/l10_scale.ipynb
          - nbs/ch4_sparo/l11_benchmarks.ipynb
          - nbs/ch4_sparo/l12_backbone.ipynb
      - section: "5. Outlook"
        contents:
          - nbs/ch5_outlook/l00_questions.ipynb
          - nbs/ch5_outlook/l01_caveats.ipynb
          - nbs/ch5_outlook/l02_patience.ipynb
          - nbs/ch5_outlook/l03_forgetting.ipynb
          - nbs/ch5_outlook/l04_slots.ipynb
          - nbs/ch5_outlook/l05_reading.ipynb
      - section: Look it up
        contents:
          - docs/claims.md
          - docs/glossary.md
          - docs/bibliography.md
          - docs/teaching.md
      - section: Manual
        contents:
          - docs/library.md
          - docs/frameworks.md
          - docs/api.md
          - docs/recipes.md
          - docs/data.md
          - docs/downloads.md
          - docs/full-scale.md
          - docs/scaling.md
          - docs/performance.md
          - docs/contributing.md
          - docs/lessons.md
      - section: Reference
        contents:
          - section: Motivation
            contents:
              - nbs/ch1_motivation/ref_languages.ipynb
              - nbs/ch1_motivation/ref_networks.ipynb
              - nbs/ch1_motivation/ref_sketches.ipynb
              - nbs/ch1_motivation/ref_humans.ipynb
              - nbs/ch1_motivation/ref_displays.ipynb
              - nbs/ch1_motivation/ref_outlines.ipynb
              - nbs/ch1_motivation/ref_task_page.ipynb
          - section: Iterated learning on SHAPES
            contents:
              - nbs/ch2_il/ref_recipe.ipynb
              - nbs/ch2_il/ref_settings.ipynb
              - nbs/ch2_il/ref_pair.ipynb
              - nbs/ch2_il/ref_light_modules.ipynb
              - nbs/ch2_il/ref_convolutions.ipynb
              - nbs/ch2_il/ref_floor.ipynb
              - nbs/ch2_il/ref_scores.ipynb
              - nbs/ch2_il/ref_files.ipynb
              - nbs/ch2_il/ref_widget.ipynb
              - nbs/ch2_il/ref_figures.ipynb
              - nbs/ch2_il/ref_comparisons.ipynb
              - nbs/ch2_il/ref_showcase.ipynb
          - section: CLEVR, CLOSURE and GQA
            contents:
              - nbs/ch2_il/ref_clevr_recipe.ipynb
              - nbs/ch2_il/ref_gqa_recipe.ipynb
              - nbs/ch2_il/ref_closure_recipe.ipynb
              - nbs/ch2_il/ref_real_settings.ipynb
              - nbs/ch2_il/ref_clevr_programs.ipynb
              - nbs/ch2_il/ref_closure_questions.ipynb
              - nbs/ch2_il/ref_questions.ipynb
              - nbs/ch2_il/ref_clevr_files.ipynb
              - nbs/ch2_il/ref_gqa_files.ipynb
              - nbs/ch2_il/ref_data_checks.ipynb
              - nbs/ch2_il/ref_vocabulary.ipynb
              - nbs/ch2_il/ref_corpus.ipynb
              - nbs/ch2_il/ref_answerer.ipynb
              - nbs/ch2_il/ref_real_trainer.ipynb
              - nbs/ch2_il/ref_predictions.ipynb
              - nbs/ch2_il/ref_tables.ipynb
          - section: Perturbed forgetting
            contents:
              - nbs/ch3_sam/ref_vectors.ipynb
              - nbs/ch3_sam/ref_batches.ipynb
              - nbs/ch3_sam/ref_guards.ipynb
              - nbs/ch3_sam/ref_passes.ipynb
              - nbs/ch3_sam/ref_groups.ipynb
              - nbs/ch3_sam/ref_losses.ipynb
              - nbs/ch3_sam/ref_loop.ipynb
              - nbs/ch3_sam/ref_bookkeeping.ipynb
              - nbs/ch3_sam/ref_logits.ipynb
              - nbs/ch3_sam/ref_joining.ipynb
              - nbs/ch3_sam/ref_trainer.ipynb
              - nbs/ch3_sam/ref_digits.ipynb
              - nbs/ch3_sam/ref_recipe.ipynb
              - nbs/ch3_sam/ref_figures.ipynb
              - nbs/ch3_sam/ref_widgets.ipynb
              - nbs/ch3_sam/ref_showcase.ipynb
          - section: The fast path for small m
            contents:
              - nbs/ch3_sam/ref_fast.ipynb
              - nbs/ch3_sam/ref_interception.ipynb
              - nbs/ch3_sam/ref_layers.ipynb
              - nbs/ch3_sam/ref_gradients.ipynb
              - nbs/ch3_sam/ref_probe.ipynb
          - section: CIFAR-10 and ImageNet
            contents:
              - nbs/ch3_sam/ref_cifar_recipe.ipynb
              - nbs/ch3_sam/ref_cifar_splits.ipynb
              - nbs/ch3_sam/ref_forgetting_recipe.ipynb
              - nbs/ch3_sam/ref_imagenet_recipe.ipynb
              - nbs/ch3_sam/ref_imagenet_settings.ipynb
              - nbs/ch3_sam/ref_imagenet_table.ipynb
              - nbs/ch3_sam/ref_classifier.ipynb
              - nbs/ch3_sam/ref_classifier_arms.ipynb
              - nbs/ch3_sam/ref_classifier_models.ipynb
              - nbs/ch3_sam/ref_classifier_settings.ipynb
          - section: Text classifiers
            contents:
              - nbs/ch3_sam/ref_text_recipe.ipynb
              - nbs/ch3_sam/ref_text_models.ipynb
          - section: SPARO
            contents:
              - nbs/ch4_sparo/ref_checks.ipynb
              - nbs/ch4_sparo/ref_towers.ipynb
              - nbs/ch4_sparo/ref_pooling.ipynb
              - nbs/ch4_sparo/ref_saving.ipynb
              - nbs/ch4_sparo/ref_widget.ipynb
              - nbs/ch4_sparo/ref_figures.ipynb
              - nbs/ch4_sparo/ref_gallery.ipynb
              - nbs/ch4_sparo/ref_slots.ipynb
              - nbs/ch4_sparo/ref_recipe.ipynb
              - nbs/ch4_sparo/ref_showcase.ipynb
          - section: SPARO on photographs
            contents:
              - nbs/ch4_sparo/ref_clip_recipe.ipynb
              - nbs/ch4_sparo/ref_clip_settings.ipynb
              - nbs/ch4_sparo/ref_encoder.ipynb
              - nbs/ch4_sparo/ref_networks.ipynb
              - nbs/ch4_sparo/ref_token_cache.ipynb
              - nbs/ch4_sparo/ref_frozen_recipe.ipynb
          - section: CLIP's benchmarks
            contents:
              - nbs/ch4_sparo/ref_benchmarks.ipynb
              - nbs/ch4_sparo/ref_bench_folders.ipynb
              - nbs/ch4_sparo/ref_bench_model.ipynb
              - nbs/ch4_sparo/ref_bench_tasks.ipynb
              - nbs/ch4_sparo/ref_bench_scores.ipynb
              - nbs/ch4_sparo/ref_bench_probe.ipynb
              - nbs/ch4_sparo/ref_stand_in.ipynb
              - nbs/ch4_sparo/ref_published.ipynb
          - section: Outlook
            contents:
              - nbs/ch5_outlook/ref_game.ipynb
              - nbs/ch5_outlook/ref_bottleneck_recipe.ipynb
              - nbs/ch5_outlook/ref_forgetting_recipe.ipynb
              - nbs/ch5_outlook/ref_towers.ipynb
              - nbs/ch5_outlook/ref_slots_recipe.ipynb
              - nbs/ch5_outlook/ref_evidence.ipynb
          - section: Training and records
            contents:
              - nbs/lab/errors.ipynb
              - nbs/lab/settings.ipynb
              - nbs/lab/processes.ipynb
              - nbs/lab/replicas.ipynb
              - nbs/lab/recipe.ipynb
              - nbs/lab/storage.ipynb
              - nbs/lab/checkpoints.ipynb
              - nbs/lab/resuming.ipynb
              - nbs/lab/loop.ipynb
              - nbs/lab/curves.ipynb
              - nbs/lab/speed.ipynb
              - nbs/lab/records.ipynb
              - nbs/lab/provenance.ipynb
              - nbs/lab/inputs.ipynb
              - nbs/lab/folders.ipynb
              - nbs/lab/runs.ipynb
              - nbs/lab/style.ipynb
              - nbs/lab/plots.ipynb
              - nbs/lab/leads.ipynb
              - nbs/lab/widgets.ipynb
              - nbs/lab/exercises.ipynb
          - section: Data files
            contents:
              - nbs/data/files.ipynb
              - nbs/data/names.ipynb
              - nbs/data/tables.ipynb
              - nbs/data/texts.ipynb
              - nbs/data/limits.ipynb
              - nbs/data/download.ipynb
              - nbs/data/archives.ipynb
              - nbs/data/imagenet_archives.ipynb
              - nbs/data/sources.ipynb
              - nbs/data/workplace.ipynb
              - nbs/data/web_images.ipynb
              - nbs/data/getting.ipynb
              - nbs/data/backbones.ipynb
              - nbs/data/cifar.ipynb
              - nbs/data/features.ipynb
              - nbs/data/class_folders.ipynb
              - nbs/data/crops.ipynb
              - nbs/data/imagenet_layouts.ipynb
              - nbs/data/imagenet.ipynb
              - nbs/data/image_checks.ipynb
              - nbs/data/label_tables.ipynb
              - nbs/data/splits.ipynb
              - nbs/data/photos.ipynb
              - nbs/data/objectnet.ipynb
              - nbs/data/sugarcrepe.ipynb
              - nbs/data/coco.ipynb
              - nbs/data/shards.ipynb
              - nbs/data/caption_lists.ipynb
              - nbs/data/pairs.ipynb
              - nbs/data/pair_splits.ipynb
              - nbs/data/pair_order.ipynb
              - nbs/data/pair_batches.ipynb
              - nbs/data/pair_checks.ipynb
          - section: Commands
            contents:
              - nbs/cli/arguments.ipynb
              - nbs/cli/catalogue.ipynb
              - nbs/cli/commands.ipynb
              - nbs/cli/plans.ipynb
              - nbs/cli/as_module.ipynb
              - nbs/cli/checking.ipynb
              - nbs/cli/course.ipynb
              - nbs/cli/models.ipynb
              - nbs/cli/parts.ipynb
              - nbs/cli/demo.ipynb
              - nbs/cli/report.ipynb
              - nbs/cli/page.ipynb
format:
  html:
    theme: default
    css: assets/site.css
    toc: true
    tbl-colwidths: false
    code-summary: Show the code
    html-math-method: {method: katex, url: /assets/katex/}
    grid: {body-width: 900px, sidebar-width: 300px, margin-width: 230px}
