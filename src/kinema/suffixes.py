"""The suffixes by which video files are known."""

VIDEO_SUFFIXES = frozenset({
    ".264", ".265", ".266", ".3g2", ".3gp", ".3gpp", ".asf", ".av1", ".avc", ".avi", ".cine", ".dav", ".divx",
    ".dv", ".f4v", ".flv", ".gif", ".gxf", ".h261", ".h263", ".h264", ".h265", ".h266", ".hevc", ".ifv",
    ".insv", ".ivf", ".lvf", ".m1v", ".m2t", ".m2ts", ".m2v", ".m4v", ".mj2", ".mjpeg", ".mjpg",
    ".mkv", ".mod", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mpjpeg", ".mpv", ".mts", ".mxf", ".mxg",
    ".nut", ".nuv", ".obu", ".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".sdr2", ".ser", ".tod", ".trp", ".ts",
    ".vc1", ".vob", ".vro", ".vvc", ".webm", ".wmv", ".wtv", ".xvid", ".y4m",
})  # fmt: skip


def is_tiff_name(name: str) -> bool:
    return name.lower().endswith((".tif", ".tiff"))


def is_video_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def stem(name: str) -> str:
    """Returns the name less every suffix of a video."""
    while is_video_name(name):
        name = name.rpartition(".")[0]
    return name
