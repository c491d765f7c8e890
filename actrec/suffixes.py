"""The file endings that mark a video, on disk and in label files."""

VIDEO_SUFFIXES = frozenset({
    ".264", ".265", ".266", ".3g2", ".3gp", ".3gpp", ".amv", ".apng", ".apv", ".asf", ".av1", ".avc",
    ".avi", ".bik", ".cine", ".dav", ".dif", ".divx", ".dnxhd", ".drc", ".dv", ".f4v", ".flc", ".fli",
    ".flv", ".gif", ".gxf", ".h261", ".h263", ".h264", ".h265", ".h266", ".hevc", ".ismv", ".ivf", ".m1v",
    ".m2p", ".m2t", ".m2ts", ".m2v", ".m4v", ".mj2", ".mjpeg", ".mjpg", ".mk3d", ".mkv", ".mod", ".mov",
    ".mp4", ".mpe", ".mpeg", ".mpg", ".mpv", ".mts", ".mxf", ".nsv", ".nut", ".nuv", ".obu", ".ogm", ".ogv",
    ".qt", ".rm", ".rmvb", ".ser", ".smk", ".tod", ".ts", ".vc1", ".vob", ".vro", ".vvc", ".webm", ".wmv",
    ".wtv", ".y4m",
})  # fmt: skip
