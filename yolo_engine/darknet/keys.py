"""What Darknet knows besides the keys that shape a network: those accepted in silence, and what is refused."""


def _keys(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NET = _keys("""
    batch subdivisions time_steps max_batches max_epochs inputs notruth seen
    learning_rate learning_rate_min momentum decay clip loss_scale ema_alpha adam B1 B2 eps
    policy burn_in power step scale steps scales seq_scales gamma sgdr_cycle sgdr_mult batches_per_cycle
    batches_cycle_mult hue saturation exposure min_crop max_crop min_ratio max_ratio angle aspect center random
    flip mosaic mosaic_bound mixup cutmix blur gaussian_noise resize_step label_smooth_eps
    attention adversarial_lr max_chart_loss dynamic_minibatch optimized_memory workspace_size_limit_MB
    use_cuda_graph cudnn_half track augment_speed sequential_subdivisions init_sequential_subdivisions
    try_fix_nan contrastive contrastive_jit_flip contrastive_color unsupervised
    weights_reject_freq equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels
    optimizer ema_decay freeze_bn
""")
_ANY_LAYER = _keys("""
    learning_rate stopbackward onlyforward dont_update burnin_update train_only_bn clip smooth truth stream wait_stream
""")
_ANY_HEAD = _keys("jitter resize random max")
_SCALES = _keys("coord_scale object_scale noobject_scale class_scale rescore")
_YOLO = _keys("""
    ignore_thresh truth_thresh iou_loss iou_normalizer obj_normalizer cls_normalizer delta_normalizer uc_normalizer
    iou_thresh iou_thresh_kind max_delta label_smooth_eps objectness_smooth focal_loss counters_per_class
    show_details beta1 track_history_size sim_thresh dets_for_track dets_for_show track_ciou_norm
""")
_BY_SECTION = {
    "convolutional": _keys("assisted_excitation grad_centr reverse dot sway rotate stretch stretch_sway angle"),
    "maxpool": _keys("pad"),  # often written, and read by no Darknet
    "dropout": _keys("dropblock dropblock_size_rel dropblock_size_abs"),
    "crop": _keys("flip angle saturation exposure shift"),
    "softmax": _keys("noloss"),
    "cost": _keys("type scale ratio noobj thresh"),
    "detection": _ANY_HEAD | _SCALES | _keys("forced reorg"),
    "region": _ANY_HEAD | _SCALES | _keys("bias_match thresh absolute log sqrt mask_scale focal_loss map"),
    "yolo": _ANY_HEAD | _YOLO,
    "Gaussian_yolo": _ANY_HEAD | _YOLO,
}


def passive_keys(section: str) -> frozenset[str]:
    """The keys of a section that steer training, or nothing, and leave a trained network's answers as they are."""
    return _NET if section == "net" else _ANY_LAYER | _BY_SECTION.get(section, frozenset())


ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "deconv": "deconvolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "soft": "softmax",
    "silence": "empty",
}

REFUSED_SECTIONS = {
    **dict.fromkeys(("rnn", "gru", "lstm", "crnn", "conv_lstm", "history"), "recurrent layers"),
    **dict.fromkeys(("normalization", "lrn", "l2norm"), "normalisations other than batch norm"),
    "contrastive": "contrastive layers",
    "iseg": "segmentation heads",
}

TREE_KEYS = {"region": ("tree", "map"), "softmax": ("tree",)}

REFUSED_KEYS = {  # in any layer, unless set to 0 or listed for it in TREE_KEYS
    **dict.fromkeys(("xnor", "binary", "bin_output"), "XNOR and binary layers"),
    **dict.fromkeys(("tree", "map"), "class trees and their maps, outside [region] and [softmax],"),
    **dict.fromkeys(("dontload", "dontloadscales", "dontsave", "numload"), "layers left out of the weights file"),
    "embedding_layer": "contrastive embeddings",
    "coordconv": "coordinate channels",
    "background": "background classes",
    "classfix": "altered class scores",
    "extra": "the extra outputs of Go networks",
    "flatten": "flattening reorgs",
    "maxpool_zero_nonmax": "pools that zero their input",
}
