"""The defaults that the commands and the API share. It imports nothing, so that help stays instant."""

THRESH = 0.25  # The score above which a detection is kept, or counted by `map`.
NMS = 0.45  # The IoU above which NMS drops the lower-scored of two boxes.
HIER = 0.5  # The probability above which a class tree is followed down to a child.

IOU_THRESH = 0.5  # The IoU above which a detection matches a ground-truth box.
POINTS = 0  # The recall points that AP is sampled at; 0 for the exact area.
MINUTES = 5  # The budget of a training that is given no cfg.
MAP_EPOCHS = 4  # Between two measurements of mAP in training.

TOP = 5  # The k of top-k, for `classify` and in training.
CANDIDATES = 1000  # The best scores of an image that an exported model's NMS looks at.

RECONNECT_SEC = 60.0  # For which a live source that drops is tried again.
LOST_SEC = 1.0  # For which an unseen object keeps its track.
MAX_THREADS = 1024
