"""From a decoded picture to RGB, scaled and converted in one step."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from sampletables.description import Orientation
from sampletables.errors import UnsupportedError

#: swscale widens its bilinear filter when it shrinks, which is what makes it antialiased.
SCALING_FLAGS = int(Interpolation.BILINEAR)


class RgbConverter:
    """Keeps swscale's filters between pictures of one kind. Use it on one thread only."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def convert(
        self, frame: Any, orientation: Orientation, size: tuple[int, int] | None = None
    ) -> NDArray[np.uint8]:
        """An (H, W, 3) view of the picture as displayed, at `size` (height, width) if given."""
        height, width = (
            (frame.height, frame.width) if size is None else size[::-1] if orientation.transpose else size
        )
        flags = Interpolation.BILINEAR if (height, width) == (frame.height, frame.width) else SCALING_FLAGS
        try:
            # The default number of threads would hang a forked child.
            plane = self._reformatter.reformat(
                frame, width, height, "rgb24", interpolation=flags, threads=1
            ).planes[0]
        except av.FFmpegError as error:
            raise UnsupportedError(
                f"{frame.format.name} pictures with colour matrix {frame.colorspace} do not convert to "
                f"{width}x{height} RGB ({error.strerror})"
            ) from error
        picture: NDArray[np.uint8] = np.ndarray(
            (height, width, 3), np.uint8, plane, 0, (plane.line_size, 3, 1)
        )  # type: ignore[arg-type]
        if any(orientation):
            picture = picture.transpose(1, 0, 2) if orientation.transpose else picture
            picture = picture[:: -1 if orientation.flip_y else 1, :: -1 if orientation.flip_x else 1]
        return picture
